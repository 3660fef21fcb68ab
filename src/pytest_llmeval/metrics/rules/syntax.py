"""Whether an output parses. Nothing in it is run."""

import subprocess
import sys
import threading
from typing import ClassVar
from xml.parsers import expat

from pytest_llmeval.documents import parse_python
from pytest_llmeval.files import MAX_DEPTH, excerpt
from pytest_llmeval.metrics.base import RuleCheck, Sample, Score
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules import python_syntax
from pytest_llmeval.metrics.rules.common import miss, quoted
from pytest_llmeval.metrics.rules.time_limits import CHECK_SECONDS, allowed, limited, too_slow

_SHORT_PYTHON = 20_000  # characters
_quiet = threading.Lock()  # the warning filters belong to the whole process
# By name, since sqlglot's releases differ in which of them they have.
_STATEMENTS = {
    *("Query", "DML", "DDL", "Alter", "Drop", "TruncateTable", "Merge", "Grant", "Revoke"),
    *("Transaction", "Commit", "Rollback", "Describe", "Show", "Use", "Set", "Pragma", "Analyze"),
}


class _Syntax(RuleCheck, frozen=True):
    _language: ClassVar[str]

    def measure(self, sample: Sample) -> bool | Score:
        text = sample.text
        if not text.strip():
            problem: str | None = "it is empty"
        elif text.lstrip().startswith("```"):
            problem = "it is inside a code fence"
        else:
            try:
                problem = self._problem(text)
            except (RecursionError, MemoryError):
                problem = "it is nested too deeply"
            except ValueError as error:  # a null character or half of a surrogate pair
                problem = str(error)
        return problem is None or miss(f"not {self._language}: {excerpt(problem)}")

    def _problem(self, text: str) -> str | None:
        raise NotImplementedError


class IsXml(_Syntax, frozen=True):
    """The whole output is one well-formed XML document. No external entity is read."""

    _language = "XML"

    def _problem(self, text: str) -> str | None:
        try:
            expat.ParserCreate().Parse(text.strip(), True)
        except expat.ExpatError as error:
            return str(error)
        return None


class IsYaml(_Syntax, frozen=True):
    """The whole output is a YAML mapping or list. Plain prose, which YAML allows, misses."""

    _language = "YAML"

    def _problem(self, text: str) -> str | None:
        yaml, events = library("yaml"), library("pytest_llmeval.yaml_values").events
        depth, anchors, collections = 0, set(), 0
        try:
            # Events, not values: no alias is expanded and no tag is built.
            for event in events(text):
                if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                    return f"the alias *{event.anchor} has no anchor"
                if isinstance(event, yaml.ScalarEvent) and not depth and event.value:
                    return "it is plain text, not a mapping or list"
                anchors.add(getattr(event, "anchor", None))
                opens = isinstance(event, yaml.CollectionStartEvent)
                collections += opens
                depth += opens - isinstance(event, yaml.CollectionEndEvent)
                if depth > MAX_DEPTH:
                    raise RecursionError
        except yaml.YAMLError as error:
            return str(error)
        return None if collections else "it holds no mapping or list"


class IsPython(_Syntax, frozen=True):
    """The whole output compiles as Python. Bare words that happen to compile miss."""

    _language = "Python"

    def _problem(self, text: str) -> str | None:
        if len(text) <= _SHORT_PYTHON:
            with _quiet:
                return python_syntax.problem(text, parse_python)
        # The compiler can take quadratic time, in which no other thread runs and nothing stops it.
        seconds, source = allowed(CHECK_SECONDS), text.encode(errors="surrogatepass")
        command = [sys.executable, "-I", "-S", python_syntax.__file__]
        try:
            done = subprocess.run(
                command, input=source, capture_output=True, timeout=seconds, check=True
            )
        except subprocess.TimeoutExpired:
            raise too_slow(seconds) from None
        return done.stdout.decode() or None


class IsSql(_Syntax, frozen=True):
    """The whole output is SQL statements that sqlglot parses, in `dialect` if one is given.

    Tables and columns are not checked. It needs the `sql` extra.
    """

    _language = "SQL"
    dialect: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        library("sqlglot", "sql").Dialect.get_or_raise(self.dialect)

    def _problem(self, text: str) -> str | None:
        sqlglot = library("sqlglot", "sql")
        try:
            # The parser backtracks, and thirty nested calls would take it hours.
            statements = list(filter(None, limited(lambda: sqlglot.parse(text, self.dialect))))
        except sqlglot.errors.SqlglotError as error:
            return str(error).partition("\n")[0]
        for statement in statements:
            kinds = {kind.__name__ for kind in type(statement).__mro__}
            # The parser also takes bare expressions, and so "Hello there".
            if not kinds & _STATEMENTS and "Semicolon" not in kinds:
                return f"{quoted(statement.sql())} is no statement that the parser knows"
            if any(not select.expressions for select in statement.find_all(sqlglot.exp.Select)):
                return "a SELECT has no columns"
        real = any(type(statement).__name__ != "Semicolon" for statement in statements)
        return None if real else "it holds no statement"
