"""An adapter for each provider's protocol. To add one, subclass `Provider` and list it here."""

from pytest_llmeval.models.providers.anthropic import Anthropic
from pytest_llmeval.models.providers.base import Provider
from pytest_llmeval.models.providers.bedrock import Bedrock
from pytest_llmeval.models.providers.google import Google
from pytest_llmeval.models.providers.openai import Azure, OpenAI, Other
from pytest_llmeval.models.providers.service import Service

# The first that recognises a request has it.
PROVIDERS: dict[str, Provider] = {
    provider.name: provider
    for provider in (Bedrock(), Anthropic(), Google(), Azure(), OpenAI(), Other(), Service())
}
