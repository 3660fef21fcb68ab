"""Whether an output parses. Nothing in it is run."""

import threading
import warnings

from pytest_llmeval.documents import parse_python
from pytest_llmeval.files import MAX_DEPTH, excerpt
from pytest_llmeval.metrics.base import Metric, Sample, Score
from pytest_llmeval.metrics.rules.common import library, miss, quoted

_quiet = threading.Lock()  # the warning filters belong to the whole process
# By name, since sqlglot's releases differ in which of them they have.
_STATEMENTS = {
    *("Query", "DML", "DDL", "Alter", "Drop", "TruncateTable", "Merge", "Grant", "Revoke"),
    *("Transaction", "Commit", "Rollback", "Describe", "Show", "Use", "Set", "Pragma", "Analyze"),
}


class _Syntax(Metric, frozen=True):
    def _checked(self, sample: Sample, language: str) -> bool | Score:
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
        return problem is None or miss(f"not {language}: {excerpt(problem)}")

    def _problem(self, text: str) -> str | None:
        raise NotImplementedError


class IsXml(_Syntax, frozen=True):
    """The whole output is one well-formed XML document. No external entity is read."""

    def measure(self, sample: Sample) -> bool | Score:
        return self._checked(sample, "XML")

    def _problem(self, text: str) -> str | None:
        from xml.parsers import expat

        try:
            expat.ParserCreate().Parse(text.strip(), True)
        except expat.ExpatError as error:
            return str(error)
        return None


class IsYaml(_Syntax, frozen=True):
    """The whole output is a YAML mapping or list. Plain prose, which YAML allows, misses."""

    def measure(self, sample: Sample) -> bool | Score:
        return self._checked(sample, "YAML")

    def _problem(self, text: str) -> str | None:
        yaml = library("yaml")
        depth, anchors, collections = 0, set(), 0
        try:
            # Events, not values: no alias is expanded and no tag is built.
            for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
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
    """The whole output compiles as Python. A lone word or number misses."""

    def measure(self, sample: Sample) -> bool | Score:
        return self._checked(sample, "Python")

    def _problem(self, text: str) -> str | None:
        import ast

        try:
            with _quiet, warnings.catch_warnings(action="ignore"):
                tree = parse_python(text)
                compile(text, "<output>", "exec", dont_inherit=True)  # a stray `return`, say
        except SyntaxError as error:
            return f"{error.msg} (line {error.lineno})"
        idle = (ast.Name, ast.Constant)
        if all(isinstance(node, ast.Expr) and isinstance(node.value, idle) for node in tree.body):
            return "it holds no statement"
        return None


class IsSql(_Syntax, frozen=True):
    """The whole output is SQL statements that sqlglot parses, in `dialect` if one is given.

    Tables and columns are not checked. It needs the `sql` extra.
    """

    dialect: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        library("sqlglot", "sql").Dialect.get_or_raise(self.dialect)

    def measure(self, sample: Sample) -> bool | Score:
        return self._checked(sample, "SQL")

    def _problem(self, text: str) -> str | None:
        sqlglot = library("sqlglot", "sql")
        try:
            statements = [found for found in sqlglot.parse(text, self.dialect) if found]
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
