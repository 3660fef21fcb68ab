"""The `http:` section of a YAML eval."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from pytest_llmeval.config.models import Section

ReplyFormat = Literal["json", "sse", "ndjson", "text"]


class Http(Section, frozen=True):
    """A request for each case. `{{ … }}` takes from the case, and ${NAME} from the environment."""

    url: Annotated[str, Meta(min_length=1)]
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] | None = None  # POST if it has a body
    headers: dict[str, str | int] = {}
    body: Any = None
    answer: Annotated[str, Meta(min_length=1)] | None = None  # a JSONPath
    context: Annotated[str, Meta(min_length=1)] | None = None  # one to the retrieved passages
    format: ReplyFormat | None = None  # where the reply's content type does not tell
    event: str | None = None  # the name of the server-sent events that hold the answer
