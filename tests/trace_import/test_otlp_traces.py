import json

import pytest
from support.exports import (
    NOON,
    SYSTEM,
    any_value,
    assistant,
    chat,
    in_parts,
    lines,
    only_case,
    otlp,
    pairs,
    run_import,
    span,
    user,
)

pytestmark = pytest.mark.quick
TURNS = [user("Hello"), assistant("Hi!"), user("Where is it?")]
SENT = [SYSTEM, *TURNS]
CHAT = {"gen_ai.operation.name": "chat"}
CHOICE = {"index": 0, "message": assistant("Soon.")}


def indexed(prefix, messages, middle=""):
    return {f"{prefix}.{n}.{middle}{k}": v for n, m in enumerate(messages) for k, v in m.items()}


def events(body):
    sent = [(f"gen_ai.{m['role']}.message", body({"content": m["content"]})) for m in SENT]
    return [*sent, ("gen_ai.choice", body(CHOICE))]


CONTENT = {
    "gen_ai.input.messages": json.loads(in_parts(*SENT)),
    "gen_ai.output.messages": json.loads(in_parts(assistant("Soon."))),
}
CONVENTIONS = {
    "messages as JSON": chat(SENT),
    "messages as structures": span(CHAT | CONTENT),
    "one event": span(CHAT, events=[("gen_ai.client.inference.operation.details", CONTENT)]),
    "an event a message": span(CHAT, events=events(lambda body: body)),
    "bodies in an attribute": span(
        CHAT, events=events(lambda body: {"gen_ai.event.content": json.dumps(body)})
    ),
    "events in an attribute": span(
        {"events": json.dumps([{"event.name": name, **body} for name, body in events(dict)])}
    ),
    "prompt and completion events": span(
        {"gen_ai.system": "openai"},
        events=[
            ("gen_ai.content.prompt", {"gen_ai.prompt": json.dumps(SENT)}),
            ("gen_ai.content.completion", {"gen_ai.completion": json.dumps([assistant("Soon.")])}),
        ],
    ),
    "indexed": span(
        indexed("gen_ai.prompt", SENT) | indexed("gen_ai.completion", [assistant("Soon.")])
    ),
    "OpenInference": span(
        {"openinference.span.kind": "LLM"}
        | indexed("llm.input_messages", SENT, "message.")
        | {"llm.output_messages.0.message.contents.0.message_content.text": "Soon."}
    ),
    "OpenInference's raw request": span(
        {
            "openinference.span.kind": "LLM",
            "input.value": json.dumps({"model": "m", "messages": SENT}),
            "output.value": json.dumps({"choices": [CHOICE]}),
        }
    ),
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_each_convention_gives_the_turns_and_the_old_answer(tmp_path, convention):
    row = only_case(tmp_path, otlp(CONVENTIONS[convention]))
    assert (row["input"], row["output"], row.get("expected")) == (TURNS, "Soon.", None)
    assert row["metadata"] == {
        "trace_id": f"{1:032x}",
        "source": "otlp",
        "time": "2025-03-01T12:00:01Z",
    }


def test_messages_and_evaluations_that_are_log_records_join_their_span(tmp_path):
    ids = {"traceId": f"{1:032x}", "spanId": f"{1:016x}"}
    logs = [
        ids
        | {"timeUnixNano": str((NOON + 1) * 10**9 + n), "eventName": name, "body": any_value(body)}
        for n, (name, body) in enumerate(events(dict))
    ]
    score = {"gen_ai.evaluation.name": "helpful", "gen_ai.evaluation.score.value": 0}
    logs += [
        ids | {"eventName": "gen_ai.evaluation.result", "attributes": pairs(score)},
        {"timeUnixNano": "1", "body": any_value("listening on port 80")},
    ]
    batch = {"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}
    row = only_case(tmp_path, batch, {"resourceMetrics": [{}]}, otlp(span(CHAT)), batch)
    assert (row["input"], row["output"]) == (TURNS, "Soon.")
    assert row["metadata"]["feedback"] == {"helpful": 0}


def test_the_twelfth_indexed_message_comes_after_the_second(tmp_path):
    turns = [(user if n % 2 == 0 else assistant)(f"turn {n}") for n in range(13)]
    attributes = dict(sorted(indexed("gen_ai.prompt", turns).items()))
    assert only_case(tmp_path, otlp(span(attributes)))["input"] == turns


def test_an_agents_spans_over_lines_and_files_make_one_case(tmp_path):
    called = {"role": "assistant", "parts": [{"type": "tool_call", "name": "look_up"}]}
    result = {"role": "user", "parts": [{"type": "tool_call_response", "result": "shipped"}]}
    asked = json.loads(in_parts(SYSTEM, user("Where is it?")))
    tool = {"gen_ai.operation.name": "execute_tool"}
    last = {"gen_ai.input.messages": [*asked, called, result]}
    spans = [
        span({"http.route": "/chat"}),
        span(CHAT | {"gen_ai.input.messages": asked, "gen_ai.output.messages": [called]}, 1, 2, 1),
        span(tool, 1, 3, 1, status={"code": 2, "message": "timed out"}),
        span(CHAT | CONTENT | last, 1, 4, 1),
        chat("Summarise this page.", "A page.", number=5, parent=3),
    ]
    files = {
        "a.jsonl": lines(otlp(spans[4], spans[3]), otlp(span({"http.route": "/up"}, 2), spans[2])),
        "b.json": json.dumps(otlp(spans[1], spans[0], span(CHAT, 3)), indent=2),
    }
    outcome, (row,) = run_import(tmp_path, files)
    assert (row["input"], row["output"]) == ("Where is it?", "Soon.")
    assert row["metadata"]["error"] == "timed out"
    assert +outcome.left_out == {
        "with no model call and no input": 1,
        "whose messages were not recorded": 1,
    }


def root(value):
    return span({"openinference.span.kind": "CHAIN", "input.value": json.dumps(value)})


TEMPLATED = "Documents: returns are free.\nQuestion: Where is it?"
SEARCH = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.query.text": "Where is it?"}
FORM = {"ticket": "Where is it?", "language": "fr"}


@pytest.mark.parametrize(
    ("first", "sent", "question"),
    [
        (root("Where is it?"), TEMPLATED, "Where is it?"),
        (root({"question": "Where is it?", "top_k": 3}), TEMPLATED, "Where is it?"),
        (root({"args": [], "kwargs": {"ticket": "Where is it?"}}), TEMPLATED, "Where is it?"),
        (
            root({"args": ["s-1"], "kwargs": {"text": "Where is it?"}}),
            "Where is it?",
            "Where is it?",
        ),
        (root("Where is it?"), [SYSTEM, *TURNS[:2], user(TEMPLATED)], TURNS),
        (root({"input": "Where is it?", "chat_history": TURNS[:2]}), TEMPLATED, TURNS),
        (root(FORM | {"system_prompt": "Be kind."}), TEMPLATED, FORM),
        (root(FORM), "Where is it?", "Where is it?"),
        (root(FORM), [SYSTEM | {"content": "Answer in fr."}, user("Where is it?")], FORM),
        (root({"text": "Where is it?", "userId": "ann.smith"}), TEMPLATED, "Where is it?"),
        (
            root({"args": ["ann", "Where is it?", "1" * 40], "kwargs": {}}),
            TEMPLATED,
            "Where is it?",
        ),
        (root({"question": "Error(code=5)?"}), "Documents.\nError(code=5)?", "Error(code=5)?"),
        (
            root({"prompt": SYSTEM["content"], "text": "Where is it?"}),
            "Where is it?",
            "Where is it?",
        ),
        (root({"session": "s-1234"}), "Where is it?", "Where is it?"),
        (root("<app.Request object at 0x7f>"), "Where is it?", "Where is it?"),
        (span(SEARCH), TEMPLATED, "Where is it?"),
        (chat("Is this safe? Where is it?", "safe"), "Where is it?", "Where is it?"),
        (chat("Where is it?", "Search: Where is"), "Where is", "Where is it?"),
        (
            chat("Where is it?", "Hm."),
            [user("Where is it?"), assistant("Hm."), user("Go on.")],
            "Where is it?",
        ),
    ],
)
def test_the_input_is_what_the_user_said_and_not_its_template(tmp_path, first, sent, question):
    row = only_case(tmp_path, otlp(first, chat(sent, number=2, parent=1)))
    assert (row["input"], row["output"]) == (question, "Soon.")


def test_what_cannot_be_read_is_left_out_and_never_guessed(tmp_path):
    def showing(part, trace):
        parts = [{"type": "text", "content": "What is this?"}, part]
        return span(CHAT | {"gen_ai.input.messages": [{"role": "user", "parts": parts}]}, trace)

    image = {"type": "uri", "modality": "image", "uri": "https://example.invalid/a.png"}
    spans = [
        root("What is this?") | {"spanId": "f" * 16},
        showing(image, 1) | {"parentSpanId": "f" * 16},
        showing({"type": "file", "modality": "image", "file_id": "file-1"}, 2),
        span(CHAT | {"gen_ai.input.messages": in_parts(*SENT)[:90]}, 3),
        chat([SYSTEM], trace=4),
        chat("__REDACTED__", trace=5),
    ]
    outcome, (row,) = run_import(tmp_path, {"t.json": json.dumps(otlp(*spans))})
    assert row["input"][0]["content"] == [
        {"type": "text", "text": "What is this?"},
        {"type": "image_url", "image_url": {"url": image["uri"]}},
    ]
    assert +outcome.left_out == {
        "with an attachment that the export does not hold": 1,
        "with no message of a user that can be read": 3,
    }


def test_the_sdks_console_exporter_and_protobufs_printer(tmp_path):
    from google.protobuf.json_format import MessageToJson
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import StatusCode

    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("app")
    made = tracer.start_span("chat", attributes={"gen_ai.input.messages": in_parts(*SENT)})
    made.record_exception(ValueError("no stock"))
    made.set_status(StatusCode.ERROR)
    made.end()
    request = encode_spans([made])
    forms = (
        made.to_json(),
        MessageToJson(request),
        MessageToJson(request, preserving_proto_field_name=True),
    )
    for number, text in enumerate(forms):
        _, (row,) = run_import(tmp_path / str(number), {"spans.json": text * 2})
        assert row["input"] == TURNS and row["metadata"]["error"] == "no stock"
        assert row["metadata"]["trace_id"] == f"{made.context.trace_id:032x}"


def test_the_spans_of_vercels_ai_sdk(tmp_path):
    """The attributes are those that version 5 writes."""
    sent = [SYSTEM, *(m | {"content": [{"type": "text", "text": m["content"]}]} for m in TURNS)]

    def spans(trace, function, prompt, messages, output):
        both = {"ai.model.id": "gpt-4o", **output}
        outer = {"ai.operationId": f"ai.{function}", "ai.prompt": json.dumps(prompt)}
        inner = {"ai.operationId": f"ai.{function}.doGenerate"}
        inner["ai.prompt.messages"] = json.dumps(messages)
        return span(both | outer, trace), span(both | inner, trace, 2, 1)

    system, labelled = {"system": SYSTEM["content"]}, '{"label":"late","message":"Sorry."}'
    text = spans(
        1, "generateText", system | {"messages": TURNS}, sent, {"ai.response.text": "Soon."}
    )
    data = spans(
        2,
        "generateObject",
        system | {"prompt": "Hello"},
        sent[:2],
        {"ai.response.object": labelled},
    )
    _, rows = run_import(tmp_path, {"t.jsonl": lines(otlp(*text, *data))})
    found = [(row["input"], row["output"], row["metadata"]["model"]) for row in rows]
    assert found == [(TURNS, "Soon.", "gpt-4o"), ("Hello", labelled, "gpt-4o")]


def test_the_spans_of_langfuses_sdk(tmp_path):
    """The attributes are those that version 5 writes."""

    def observation(**fields):
        return {f"langfuse.observation.{name}": value for name, value in fields.items()}

    call = {"args": ["ann.smith", "Where is it?"], "kwargs": {}}
    outer = observation(type="span", input=json.dumps(call), output="Soon.") | {"user.id": "ann"}
    sent = [SYSTEM, *TURNS[:2], user(TEMPLATED)]
    inner = observation(type="generation", input=json.dumps(sent), **{"model.name": "gpt-4o"})
    row = only_case(tmp_path, otlp(span(outer), span(inner, 1, 2, 1)))
    assert (row["input"], row["output"], row["metadata"]["model"]) == (TURNS, "Soon.", "gpt-4o")
