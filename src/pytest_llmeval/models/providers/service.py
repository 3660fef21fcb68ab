"""The user's own service. It is the application: what it asks of models cannot be seen."""

import re

from pytest_llmeval.models.providers.base import Provider
from pytest_llmeval.models.request import SERVICE, Body, Operation, Tokens


class Service(Provider):
    name, title, price_list = SERVICE, "the service", ""
    key_names = ()
    paths = re.compile(r"(?!)")  # only a YAML eval calls one this way

    @property
    def address_setting(self) -> str:
        return "the eval's `url`"

    def usage(self, events: list[Body]) -> tuple[str | None, Tokens | None]:
        return None, None

    def path(self, operation: Operation, model: str, address: str) -> str:
        return ""  # each request has its own
