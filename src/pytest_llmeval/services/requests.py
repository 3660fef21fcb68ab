"""The request that an eval's `http:` section makes of a case."""

import json
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from pytest_llmeval.cases.case import Case
from pytest_llmeval.cases.columns import spelling
from pytest_llmeval.config.services import Http
from pytest_llmeval.files import to_json
from pytest_llmeval.masking import Masker, names_a_secret
from pytest_llmeval.models.request import SERVICE, Body, Target
from pytest_llmeval.outputs.attachments import with_stand_ins
from pytest_llmeval.services.templates import (
    ENVIRONMENT,
    TAG,
    VARIABLE,
    Blame,
    Verbatim,
    body_template,
    text_of,
    url_template,
)

_JSON, _FORM, _TEXT = "application/json", "application/x-www-form-urlencoded", "text/plain"
_URL = re.compile(r"((?:https?://|(?=\$\{))[^/?#]+)(.*)", re.S | re.I)  # the host, and the rest
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)
_FIELD = re.compile(rf'([\w-]+)(?:":"|=){VARIABLE.pattern}')  # of the body or the query
# Such a value guards nothing, and outputs mention it. Under any other name it may be a secret.
_SETTING = re.compile(
    r"(^|_)(model|deployment|provider|host|hostname|domain|region|version|env|environment|locale"
    r"|lang|language|index|collection|tenant|role)(_?(name|id))?$"
)


class Requests:
    def __init__(self, http: Http, blame: Blame) -> None:
        """Raises InputError for a section that could not run."""
        self._blame, self._url = blame, http.url.strip()
        self.method = http.method or ("GET" if http.body is None else "POST")
        self._host, rest = self._split_url()
        self.name = f"{self.method} {rest.partition('?')[0] or self._host}"
        self._headers = self._checked_headers(http.headers)
        kinds = (text for name, text in self._headers.items() if name.lower() == "content-type")
        self._kind = next(kinds, "").partition(";")[0].strip().lower()
        body = self._checked_body(http.body)
        written = rest + to_json(body).decode()
        if not TAG.search(written):
            raise blame('it sends nothing of the case. Add `body: {question: "{{ input }}"}`.')
        self._variables = VARIABLE.findall(written)
        self._fields = [(found[1], found[2]) for found in _FIELD.finditer(written)]
        self._rest = url_template(rest, blame)
        self._body = None if body is None else body_template(body, blame)

    def _split_url(self) -> tuple[str, str]:
        if not (parts := _URL.fullmatch(self._url)):
            problem = "url must begin with http://, https:// or a ${VARIABLE} that does."
        elif TAG.search(parts[1]):
            problem = "a case cannot choose the host. Put {{ … }} after the / or ? that follows it."
        elif "@" in parts[1]:
            problem = "url would be stored with its login. Give that in `headers`."
        else:
            return parts[1], parts[2]
        raise self._blame(problem, "url")

    def _checked_headers(self, given: dict[str, str | int]) -> dict[str, str]:
        headers = {name: str(value).strip() for name, value in given.items()}
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                problem = f"{name!r} is no header. Write its name and value in ASCII, on one line."
                raise self._blame(problem, "headers", name)
            if TAG.search(value):
                problem = "a header takes ${VARIABLE}, and nothing of the case. Put that in `body`."
                raise self._blame(problem, "headers", name)
        return headers

    def _checked_body(self, body: Any) -> Any:
        """Only a form in which a case's text can be kept from becoming syntax."""
        if isinstance(body, str) and re.match(r'\s*(\[\s*["{]|\{\s*")', body):
            try:
                body = json.loads(body)
            except ValueError:
                problem = (
                    'body is no valid JSON. Write it as a mapping: `{question: "{{ input }}"}`.'
                )
                raise self._blame(problem, "body") from None
        fits = {_FORM: isinstance(body, dict), _TEXT: isinstance(body, str), "": True}
        if not (body is None or self._kind.endswith("json") or fits.get(self._kind)):
            raise self._blame(
                f"this body cannot be sent as {self._kind}. Send JSON, a mapping as {_FORM}, or "
                f"text as {_TEXT}. For any other, write a function and name it in `call`.",
                "body",
            )
        return body

    def shown(self, case: Case) -> Body:
        """As it is traced and recorded: with no headers, and with the names of the variables."""
        names = {name: Verbatim(f"${{{name}}}") for name in self._variables}
        values = _values(case, names)
        shown = {"method": self.method, "url": self._host + self._rest(values)}
        return shown | ({"body": self._body(values)} if self._body else {})

    def prepared(self, case: Case, masker: Masker) -> tuple[Target, Body]:
        """As it is sent, with what the environment has now, which a fixture may have set."""
        keys = {name: key for key, text in self._headers.items() for name in VARIABLE.findall(text)}
        secrets = {name: self._read(name, "headers", key) for name, key in keys.items()}
        secrets |= {name: self._read(name) for name in self._variables}
        spellings: set[str] = set()
        for name, value in secrets.items():
            names = [name, keys.get(name, ""), *(key for key, of in self._fields if of == name)]
            is_key = any(map(_names_a_key, names))
            if not is_key and (f"${{{name}}}" in self._host or any(map(_names_a_setting, names))):
                continue
            for text in (value, quote(value, safe="")):
                spellings.add(text)
                (masker.add_credential if is_key else masker.add)(text)
        headers = {"user-agent": "llmeval"} | {
            name.lower(): VARIABLE.sub(lambda found: secrets[found[1]], value)
            for name, value in self._headers.items()
        }
        hidden = tuple(sorted(spellings, key=len, reverse=True))
        target = Target(
            SERVICE, self._address(), " and ".join(secrets) or None, (*headers.items(),), hidden
        )
        values = _values(case, {name: secrets[name] for name in self._variables})
        content, kind = self._encoded(self._body(values)) if self._body else (None, None)
        typed = {"content-type": kind} if kind and not self._kind else {}
        url = self._rest(values)
        return target, {"method": self.method, "url": url, "headers": typed, "content": content}

    def _address(self) -> str:
        address = VARIABLE.sub(lambda found: self._read(found[1], "url"), self._host)
        with suppress(ValueError):
            parts = urlsplit(address)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return address
        problem = f"{self._host} is no address. Set it to one such as http://127.0.0.1:8000."
        raise self._blame(problem, "url")

    def _read(self, variable: str, *place: str) -> str:
        if not (value := os.environ.get(variable, "").strip()):
            remedy = "Export it, or use recordings with --llmeval-replay."
            raise self._blame(f"{variable} is not set. {remedy}", *place)
        if place and not (value.isascii() and value.isprintable()):
            raise self._blame(f"{variable} holds more than plain ASCII. Set it again.", *place)
        return value

    def _encoded(self, body: Any) -> tuple[bytes, str]:
        if self._kind == _FORM:
            listed = {key: item if isinstance(item, list) else [item] for key, item in body.items()}
            fields = [(key, text_of(item)) for key, items in listed.items() for item in items]
            return urlencode(fields).encode(), _FORM
        if self._kind == _TEXT or (isinstance(body, str) and not self._kind):
            return text_of(body).encode(), f"{_TEXT}; charset=utf-8"
        return to_json(body), _JSON


def _names_a_key(name: str) -> bool:
    """Of a variable, a header or a field."""
    return names_a_secret(name) or name.lower().endswith(("key", "token", "auth", "cookie"))


def _names_a_setting(name: str) -> bool:
    return bool(_SETTING.search(spelling(name)))


def _values(case: Case, environment: dict[str, Any]) -> dict[str, Any]:
    given = with_stand_ins(case.variables(), lambda file: file.url or file.data_url)
    values: dict[str, Any] = {"id": case.id, "trial": case.trial} | given
    return values | {ENVIRONMENT: environment}
