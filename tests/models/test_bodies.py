import base64
import json

from hypothesis import given
from hypothesis import strategies as st
from support.project import shared_rows

from pytest_llmeval.files import to_json
from pytest_llmeval.models import bodies
from pytest_llmeval.models.bodies import Response
from pytest_llmeval.models.failures import failure_of
from pytest_llmeval.models.providers import PROVIDERS

KINDS = st.sampled_from(
    ["application/json", "text/event-stream", "application/vnd.amazon.eventstream", "audio/mpeg"]
)
NAMES = st.sampled_from(["usage", "usageMetadata", "message", "input_tokens", "inputTokens", "prompt_tokens", "promptTokenCount", "error", "metadata", "predictions", "amazon-bedrock-invocationMetrics", "billed_units"])  # fmt: skip
VALUES = st.recursive(
    st.none() | st.integers(0, 9) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=4),
)


@given(
    st.sampled_from([200, 400]),
    KINDS,
    st.binary() | st.text().map(lambda text: f"data: {text}\n\n".encode()),
)
def test_what_is_stored_is_served_again(status, kind, content):
    stored = json.loads(to_json(bodies.stored(Response(status, {"content-type": kind}, content))))
    again = bodies.served(stored)
    assert again.status == status and (
        again.content == content or json.loads(again.content) == json.loads(content)
    )


@given(VALUES, st.sampled_from([400, 429, 500]))
def test_no_reply_however_odd_breaks_the_reading_of_it(value, status):
    response = Response(status, {}, to_json(value))
    assert str(status) in str(failure_of(response, "it", "", True))
    for provider in PROVIDERS.values():
        _, tokens = provider.usage(bodies.events(bodies.stored(response)))
        assert tokens is None or min(tokens) >= 0


def test_amazons_event_streams_are_stored_as_text_that_can_be_masked():
    rows = [row for row in shared_rows("providers/replies.jsonl") if "body_base64" in row]
    for row in rows:
        stored = bodies.stored(
            Response(
                200, {"content-type": row["content_type"]}, base64.b64decode(row["body_base64"])
            )
        )
        assert b"assistant" in to_json(stored)
        assert bodies.stored(bodies.served(stored)) == stored
    assert len(rows) == 4
