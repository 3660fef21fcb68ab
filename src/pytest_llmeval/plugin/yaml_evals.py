"""Collects NAME.eval.yaml as a module with one eval test, so that it runs like any other."""

import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import msgspec
import pytest

from pytest_llmeval.cases.case import Case
from pytest_llmeval.config.services import Http
from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_bytes, to_json
from pytest_llmeval.metrics.base import Metric
from pytest_llmeval.metrics.yaml_evals import DeclaredEval, imported, read_declared
from pytest_llmeval.models.llm import LLM
from pytest_llmeval.models.prompts import Prompts
from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.session import EvalSession
from pytest_llmeval.project import PROMPTS
from pytest_llmeval.runtime.loops import user_loop

_NOT_FOR_THE_MARKER = ("metrics", "prompt", "call", "http")


class DeclaredFile(_compat.MadeModule):
    def __init__(self, *, run: EvalSession, **node: Any) -> None:
        super().__init__(**node)
        self._run = run

    def module_object(self) -> ModuleType:
        run, module = self._run, ModuleType(self.path.name)
        # As for a test module, the file's own folder can be imported from; so can the project.
        sys.path += [str(p) for p in (self.path.parent, run.root) if str(p) not in sys.path]
        try:
            declared, metrics = read_declared(source := read_bytes(self.path), self.path)
            variants = declared.prompt if isinstance(declared.prompt, list) else None
            for prompt in variants or filter(None, [declared.prompt]):
                Prompts(run.root / PROMPTS).get(str(prompt))
            if declared.http:
                test = _test_of_service(declared.http, Yaml(source, self.path), metrics)
            else:
                test = _test(declared, metrics)
        except (InputError, ValueError) as error:
            placed = error if isinstance(error, InputError) else InputError(str(error), self.path)
            run.collector.problems.append(str(placed))
            return module
        settings = {
            name: value
            for name, value in msgspec.structs.asdict(declared).items()
            if name not in _NOT_FOR_THE_MARKER and value is not None
        }
        name = re.sub(r"\W", "_", self.path.name.rsplit(".", 2)[0])
        test.__name__ = test.__qualname__ = name
        test.__test__ = True  # type: ignore[attr-defined]
        # The project's own code is named as module:attribute.
        own = declared.call or re.search(r'"[\w.]+:\w+"', to_json(declared.metrics).decode())
        test.runs_no_user_code = not own  # type: ignore[attr-defined]
        test.__code__ = test.__code__.replace(co_filename=str(self.path), co_firstlineno=1)
        setattr(module, name, pytest.mark.llmeval(**settings, variants=variants)(test))
        return module


def _test(declared: DeclaredEval, metrics: list[Metric]) -> Callable[..., None]:
    function = imported(declared.call) if declared.call else None

    def test(case: Case, llm: LLM, score: Callable[..., None]) -> None:
        __tracebackhide__ = True
        score(_output(declared, function, case, llm), *metrics)

    def test_of_prompts(case: Case, llm: LLM, score: Callable[..., None], variant: str) -> None:
        __tracebackhide__ = True
        score(llm.prompt(variant, **case.variables()), *metrics)

    return test_of_prompts if isinstance(declared.prompt, list) else test


def _test_of_service(http: Http, document: Yaml, metrics: list[Metric]) -> Callable[..., None]:
    from pytest_llmeval.services.answers import ServiceFailed
    from pytest_llmeval.services.service import Service

    service = Service(http, document)

    def test(case: Case, score: Callable[..., None]) -> None:
        __tracebackhide__ = True
        try:
            answer, fields = service.answer(case)
        except ServiceFailed as error:
            __tracebackhide__ = False  # or pytest would remark that every frame is hidden
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        score(answer, *metrics, **fields)

    return test


def _output(declared: DeclaredEval, function: Any, case: Case, llm: LLM) -> Any:
    __tracebackhide__ = True
    if function:
        return user_loop.call(lambda: function(case.input))
    if isinstance(declared.prompt, str) and declared.prompt:
        return llm.prompt(declared.prompt, **case.variables())
    return case["output"] if "output" in case and not declared.models else llm.chat(case.input)
