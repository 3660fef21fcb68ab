"""What a new project needs for each provider."""

from typing import NamedTuple


class Starter(NamedTuple):
    model: str  # a small one, of the newest generation that its SDK lists
    secrets: tuple[str, ...]
    variables: dict[str, str]  # each with when it is needed, or nothing if it always is
    extra: str = ""


_GATEWAY = "if you use a gateway"
STARTERS = {
    "openai": Starter(
        "gpt-6-luna", ("OPENAI_API_KEY",), {"OPENAI_BASE_URL": "if your provider is not OpenAI"}
    ),
    "azure": Starter("gpt-6-luna", ("AZURE_OPENAI_API_KEY",), {"AZURE_OPENAI_ENDPOINT": ""}),
    "anthropic": Starter(
        "claude-haiku-5-5", ("ANTHROPIC_API_KEY",), {"ANTHROPIC_BASE_URL": _GATEWAY}
    ),
    "google": Starter(
        "gemini-3.8-flash", ("GEMINI_API_KEY",), {"GOOGLE_GEMINI_BASE_URL": _GATEWAY}
    ),
    "bedrock": Starter(
        "global.anthropic.claude-haiku-5-5",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        {"AWS_REGION": ""},
        "bedrock",
    ),
}
