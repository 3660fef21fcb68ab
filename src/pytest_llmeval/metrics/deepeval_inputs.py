"""What a deepeval metric is handed: our sample as its test case, and our judge as its model."""

import json
from functools import cache
from importlib import import_module
from typing import Any

from pytest_llmeval.files import as_text, excerpt, plain
from pytest_llmeval.metrics.base import CannotScore, Sample
from pytest_llmeval.metrics.judging.asking import Juror, send
from pytest_llmeval.metrics.judging.material import context_of, conversation, passage_texts, spoken
from pytest_llmeval.metrics.judging.replies import Answer, Schema, find_answer, whole_reply
from pytest_llmeval.models.reply import BadReply
from pytest_llmeval.outputs.attachments import attachments_in
from pytest_llmeval.runtime.context import current
from pytest_llmeval.runtime.loops import model_loop

# deepeval scores an empty or short list of verdicts as if it were whole, mostly as a pass.
_LISTED = ("claims", "statements", "opinions", "extracted_pii", "advices", "misuses")
_NEVER_EMPTY = {"FaithfulnessMetric": "claims", "AnswerRelevancyMetric": "statements"}
_PER_PASSAGE = {"HallucinationMetric": "context", "ContextualPrecisionMetric": "retrieval_context"}
_SPAN_TYPES = {"function": "tool", "model": "llm"}


def test_case(metric: object, sample: Sample) -> Any:
    """Columns that have the name of one of the test case's fields are passed on."""
    cases = import_module("deepeval.test_case")
    if sample.reading.attachments or attachments_in([sample.input, sample.context]):
        raise CannotScore("DeepEval() passes on no image or PDF. Use a judge, such as Rubric().")
    context = passage_texts(sample.context) or None
    retrieved = passage_texts(sample.get("retrieval_context") or context_of(sample)) or None
    expected = None if sample.expected is None else as_text(sample.expected)
    if isinstance(metric, import_module("deepeval.metrics").BaseConversationalMetric):
        kind = cases.ConversationalTestCase
        turns = [
            cases.Turn(
                role=message["role"],
                content="\n".join(spoken([message], message["role"])),
                retrieval_context=message.get(
                    "retrieval_context", retrieved if message["role"] == "assistant" else None
                ),
                tools_called=_tools(message.get("tool_calls")),
            )
            for message in conversation(sample)
            if message["role"] in ("user", "assistant")
        ]
        ours = {
            "turns": turns,
            "context": context,
            "expected_outcome": expected,
            "chatbot_role": sample.get("role"),
        }
    else:
        kind = cases.LLMTestCase
        called = sample.get("tools_called", sample.get("tool_calls"))
        if called is None and (sample.reading.tool_calls is not None or sample.traced_steps()):
            called = sample.calls_made()
        ours = {
            "input": as_text(sample.input),
            "actual_output": sample.text,
            "expected_output": expected,
            "context": context or retrieved,
            "retrieval_context": retrieved,
            "tools_called": _tools(called),
            "expected_tools": _tools(sample.get("expected_tools")),
        }
    given = {name: sample.get(name) for name in kind.model_fields}
    case = kind(**{k: v for part in (given, ours) for k, v in part.items() if v is not None})
    if getattr(metric, "requires_trace", False):
        if steps := _steps():
            top = {"name": "case", "type": "agent", "input": case.input, "output": sample.text}
            case._trace_dict = top | {"children": steps}
        elif type(metric).__name__ != "TaskCompletionMetric":  # the others would score nothing
            raise CannotScore("this metric reads a trace. Mark the agent's steps with @traceable.")
    return case


def _steps() -> list[dict[str, object]]:
    """The application's spans, nested as in a deepeval trace."""
    trial = current()
    under: dict[int | None, list[dict[str, object]]] = {None: []}
    for span in trial.spans if trial else ():
        if span.kind in _SPAN_TYPES and span.parent in under:
            output = span.output
            if span.kind == "model" and isinstance(output, dict) and output.get("choices"):
                # Only the message: ids and times would defeat the cache.
                output = as_text(output["choices"][0].get("message"))
            step = {"name": span.name, "type": _SPAN_TYPES[span.kind], "input": span.input}
            under[span.id] = []
            under[span.parent].append(
                plain(step | {"output": output}) | {"children": under[span.id]}
            )
    return under[None]


def _tools(calls: Any) -> list[Any] | None:
    def converted(call: Any) -> Any:
        call = {"name": call} if isinstance(call, str) else call.get("function", call)
        if isinstance(arguments := call.get("arguments"), str):
            arguments = json.loads(arguments or "{}")
        given = {"input_parameters": arguments} if arguments is not None else {}
        known = {key: value for key, value in call.items() if key not in ("arguments", "id")}
        return import_module("deepeval.test_case").ToolCall(**known, **given)

    return None if calls is None else [converted(call) for call in plain(calls)]


@cache
def judge_class() -> type:
    """Made on first use, since its base is deepeval's."""
    base: Any = import_module("deepeval.models").DeepEvalBaseLLM

    class Judge(base):  # type: ignore[misc]
        def __init__(self, juror: Juror, metric: Any, case: Any) -> None:
            self.name, self._asking = "llmeval", (juror, metric, case)

        def load_model(self) -> Any:
            return self

        def get_model_name(self) -> str:
            return self.name

        def generate(self, prompt: Any, schema: Any = None) -> Any:
            return model_loop.submit(_generate(*self._asking, prompt, schema)).result()

        async def a_generate(self, prompt: Any, schema: Any = None) -> Any:
            return await _generate(*self._asking, prompt, schema)

    return Judge


async def _generate(juror: Juror, metric: Any, case: Any, prompt: Any, form: Any) -> Any:
    def read(response: Any) -> Any:
        if form is None:
            return str(whole_reply(response))
        answer = find_answer(response, form.model_fields)
        try:
            checked = form.model_validate(answer)
        except ValueError as error:
            raise BadReply(f"the judge's reply has the wrong form: {excerpt(str(error))}") from None
        _refuse_too_few(answer, metric, case)
        return checked

    schema, strict = _schema(form) if form else (None, False)
    return await send(
        juror, [{"role": "user", "content": as_text(prompt)}], schema, read, strict=strict
    )


def _refuse_too_few(answer: Answer, metric: object, case: object) -> None:
    kind = type(metric).__name__
    for key in ("verdicts", _NEVER_EMPTY.get(kind, "")):
        if answer.get(key) == []:
            raise BadReply(f"the judge gave no {key}")
    if isinstance(verdicts := answer.get("verdicts"), list):
        lists = [getattr(metric, name, None) for name in _LISTED]
        lists.append(getattr(case, _PER_PASSAGE.get(kind, ""), None))
        if len(verdicts) < (wanted := max(len(items or ()) for items in lists)):
            raise BadReply(f"the judge gave {len(verdicts)} verdicts for {wanted} items")


@cache
def _schema(form: Any) -> tuple[Schema, bool]:
    """The schema, and whether strict modes take it: they have no free-form mappings."""
    from openai import pydantic_function_tool

    if "'additionalProperties'" in str(loose := form.model_json_schema()).replace(
        "'additionalProperties': False", ""
    ):
        return loose, False
    return dict(pydantic_function_tool(form)["function"]["parameters"]), True
