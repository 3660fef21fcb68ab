"""Sending an alert through apprise. An address is a secret, so no message repeats one."""

import json
import os
import re
from dataclasses import dataclass
from string import Template
from typing import Any
from urllib.parse import quote, unquote

from pytest_llmeval.alerts.message import Message
from pytest_llmeval.config.ci import AlertSettings
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import excerpt
from pytest_llmeval.project import POLICY
from pytest_llmeval.views.markdown import quiet

URLS = "LLMEVAL_ALERT_URLS"
_DINGTALK = re.compile(r"https://oapi\.dingtalk\.com/robot/send\?access_token=(\w+)")
_TITLE_MARKUP = 16  # characters that apprise may put around a title
_DINGTALK_BYTES = 19_000  # of text as JSON writes it: the whole request may have 20,000


@dataclass(frozen=True)
class Target:
    name: str  # its place in the list, and its service
    service: Any = None
    problem: str | None = None  # why nothing can be sent to it

    def send(self, message: Message) -> str | None:
        """What went wrong, if anything did."""
        if self.problem:
            return self.problem
        apprise = _apprise()
        title = quiet(message.title)
        if isinstance(self.service, apprise.plugins.N_MGR["dingtalk"]):
            body = message.body(lambda text: len(json.dumps(title + text)) <= _DINGTALK_BYTES)
            return _send_to_dingtalk(self.service, f"{title}\n{body}")
        body = message.body(lambda text: _fits(self.service, title, text))
        kind = apprise.NotifyType.SUCCESS if message.good else apprise.NotifyType.FAILURE
        result = apprise.Apprise(self.service).notify(
            body, title, kind, body_format=apprise.NotifyFormat.TEXT, timeout=60
        )
        if result:
            return None
        # apprise's warnings can quote the address, so only an HTTP status is taken from them.
        status = re.search(r"error=(\d{3})\b", " ".join(entry.message for entry in result.logs()))
        return f"the service answered {status[1]}." if status else "it refused or was not reached."


def _fits(service: Any, title: str, body: str) -> bool:
    """By the limits that apprise knows for the service, and in the markup that it is sent."""
    apprise = _apprise()
    if service.overflow_mode != apprise.OverflowMode.TRUNCATE:  # the URL asks for all of it
        return True
    if service.overflow_amalgamate_title or service.title_maxlen <= 0:
        body = f"{title}\n{body}"
    if 0 < service.body_max_line_count <= body.count("\n"):
        return False
    plain = apprise.NotifyFormat.TEXT
    markup = service.resolve_format(plain)
    converted = apprise.conversion.convert_between(plain, markup, body)
    # apprise cuts before it writes the service's own dialect, and after. An emoji may count as two.
    size = max(
        len(text.encode()) if service.maxlen_in_bytes else len(text.encode("utf-16-le")) // 2
        for text in (converted, service.dialect_convert(converted, markup))
    )
    return bool(size + _TITLE_MARKUP <= service.body_maxlen)


def targets(settings: AlertSettings) -> list[Target]:
    """One that is wrongly given does not keep the alert from the others."""
    found: list[Target] = []
    variables = {name: value for name, value in os.environ.items() if value.strip()}
    for entry in settings.to or ([f"${URLS}"] if URLS in variables else []):
        if unset := [name for name in Template(entry).get_identifiers() if name not in variables]:
            problem = f"{unset[0]} is not set, and `alerts.to` in {POLICY} needs it."
            found.append(Target(f"target {len(found) + 1}", problem=problem))
            continue
        for url in re.split(r"[\s,]+(?=\w+://)", _filled(entry, variables).strip()):
            found.append(_target(f"target {len(found) + 1}", url))
    return found


def _filled(entry: str, variables: dict[str, str]) -> str:
    """A user name or password is quoted: a `/` or `#` in it would change the address."""
    login = found[0] if (found := re.match(r"\w+://[^/?@]*@", entry)) else ""
    quoted = {name: quote(variables[name], safe="") for name in Template(login).get_identifiers()}
    rest = Template(entry.removeprefix(login)).safe_substitute(variables)
    return Template(login).safe_substitute(quoted) + rest


def _target(name: str, url: str) -> Target:
    if webhook := _DINGTALK.fullmatch(url):
        url = f"dingtalk://{webhook[1]}"
    apprise = _apprise()
    if (service := apprise.Apprise.instantiate(url)) is None:
        problem = "it is no apprise URL. A plain webhook is written jsons://host/path."
        return Target(name, problem=problem)
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # which sends it to be refused
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    return Target(f"{name} ({service.service_name})", service)


def _apprise() -> Any:
    try:
        import apprise
    except ImportError:
        raise InputError(
            "alerts need the `alerts` extra. Run `pip install apprise`, or install llmeval "
            "again from its folder with `pip install '.[alerts]'`."
        ) from None
    return apprise


def _send_to_dingtalk(service: Any, text: str) -> str | None:
    """DingTalk refuses with status 200 and an `errcode`, which apprise takes for a delivery."""
    import requests

    signed = {}
    if service.secret:
        timestamp, signature = service.get_signature()
        signed = {"timestamp": timestamp, "sign": unquote(signature)}  # requests quotes it again
    try:
        answer = requests.post(
            service.notify_url.format(token=service.token),
            params=signed,
            json={
                "msgtype": "text",
                "text": {"content": text},
                "at": {"atMobiles": service.targets},
            },
            timeout=service.request_timeout,
        ).json()
    except requests.RequestException:
        return "it refused or was not reached."
    return None if answer.get("errcode") == 0 else f"DingTalk answered {excerpt(answer)}."
