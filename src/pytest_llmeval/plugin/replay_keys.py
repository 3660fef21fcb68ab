"""An SDK refuses to work without a key, though a replay needs none. So it is given a stand-in."""

import os
from pathlib import Path

from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.recordings import recorded_providers

_AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_AWS_ROLES = ("AWS_PROFILE", "AWS_ROLE_ARN", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")


def stand_ins(root: Path) -> dict[str, str]:
    """Only for the providers that were recorded: an application may go by which key is set."""
    recorded = recorded_providers(root) or {"openai"}
    wanted: list[str] = []
    for name, provider in PROVIDERS.items():
        if name not in recorded or _any_set(*provider.key_names):
            continue
        if name != "bedrock":
            wanted += provider.key_names[:1]
        # boto3 sends Bedrock's own key only over HTTPS. These serve other services too.
        elif not (_any_set(*_AWS, *_AWS_ROLES) or (Path.home() / ".aws").exists()):
            wanted += _AWS
    return dict.fromkeys(wanted, "replay")


def _any_set(*variables: str) -> bool:
    return any(map(os.environ.get, variables))
