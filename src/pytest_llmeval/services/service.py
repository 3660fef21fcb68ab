"""What a YAML eval with `http:` runs for each case."""

from functools import partial
from typing import Any

from pytest_llmeval.cases.case import Case
from pytest_llmeval.config.services import Http
from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import InputError
from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.service_calls import call_service
from pytest_llmeval.runtime.loops import model_loop
from pytest_llmeval.services.answers import Answers
from pytest_llmeval.services.requests import Requests
from pytest_llmeval.tracing.spans import start_span


class Service:
    def __init__(self, http: Http, document: Yaml) -> None:
        """Raises InputError, with the line, for a section that could not run."""

        def blame(message: str, *place: str | int) -> InputError:
            return document.error(message, "http", *place)

        self._requests, self._answers = Requests(http, blame), Answers(http, blame)

    def answer(self, case: Case) -> tuple[Any, dict[str, Any]]:
        """With the fields that the reply has for `score`."""
        __tracebackhide__ = True
        gateway, requests = active(), self._requests
        try:
            shown = requests.shown(case)
        except InputError as error:
            gateway.stop(str(error))
        prepare = partial(requests.prepared, case, gateway.masker)
        reply = model_loop.wait(call_service(gateway, requests.name, shown, prepare))
        answer = self._answers.read(requests.name, reply)
        if (passages := self._answers.passages(requests.name, reply)) is None:
            return answer, {}
        # The retrieval metrics and "What changed" look for such a step.
        start_span("context", "retrieval").output = passages
        return answer, {"context": passages}
