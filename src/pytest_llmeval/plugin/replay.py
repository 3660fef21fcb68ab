"""What a replay needs before any conftest or test file is imported."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import pytest

from pytest_llmeval.config.policy import Policy
from pytest_llmeval.models.clients.hooks import observing
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.recordings import recorded_providers
from pytest_llmeval.models.request import Storage
from pytest_llmeval.project import relative
from pytest_llmeval.runs.sources import project_modules

_AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_AWS_ROLES = ("AWS_PROFILE", "AWS_ROLE_ARN", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")


@contextmanager
def replaying(root: Path) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as environment, _BeforeEvals(root), observing():
        for name, value in _stand_ins(root).items():
            environment.setenv(name, value)
        yield


class _BeforeEvals(Gateway):
    """It refuses every call until the run opens its own gateway. Those were never recorded."""

    def __init__(self, root: Path) -> None:
        super().__init__(root, Policy(), storage=Storage(only_those=True))

    def check_running(self) -> None:
        self._refuse()

    def _refuse(self) -> NoReturn:
        files = set(map(str, project_modules(self.root)))
        own = [frame for frame in traceback.extract_stack() if frame.filename in files]
        place = f"{relative(Path(own[-1].filename), self.root)}:{own[-1].lineno}: " if own else ""
        pytest.fail(  # which no SDK retries, and no `except Exception` hides
            f"{place}a model was called before any eval ran, as at import, and --llmeval-replay "
            "cannot serve that call. Make it in a session fixture, or import the module that "
            "makes it in one, and record again.",
            pytrace=False,
        )


def _stand_ins(root: Path) -> dict[str, str]:
    """An SDK refuses to work without a key, though a replay needs none.

    Only the providers that were recorded get one: an application may go by which key is set.
    """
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
