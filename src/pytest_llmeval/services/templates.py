"""The URL and the body of a request, as templates that a case fills in.

Only what the eval's file says is ever read as a template or searched for ${NAME}. A case's text
goes in afterwards, as a value.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import jinja2

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import as_text, plain
from pytest_llmeval.outputs.objects import replaced

VARIABLE = re.compile(r"\$\{(\w+)\}")
TAG = re.compile(r"\{[{%]")
ENVIRONMENT = "__environment"  # among the values: those of the variables that the file names
Values = Mapping[str, Any]
Template = Callable[[Values], Any]
Blame = Callable[..., InputError]  # makes the error for a message and a place in the section
_ALONE = re.compile(r"\{\{-?((?:(?!\}\}).)*?)-?\}\}\s*", re.S)


class Verbatim(str):
    """Text that goes into a URL as it is."""


def text_of(value: object) -> str:
    return "" if value is None else as_text(_defined(value))


def _defined(value: object) -> Any:
    """Raises for a name that the case lacks, also within a list or a mapping."""
    return plain(replaced(value, lambda v: str(v) if isinstance(v, jinja2.Undefined) else None))


def _in_url(value: object) -> str:
    if isinstance(value, Verbatim):
        return value
    text = quote(text_of(value), safe="")
    return text if text.strip(".") else text.replace(".", "%2E")  # not a step up the path


def _environment(finalize: Callable[[object], str]) -> jinja2.Environment:
    return jinja2.Environment(
        undefined=jinja2.StrictUndefined, finalize=finalize, keep_trailing_newline=True
    )


_TEXT, _URL = _environment(text_of), _environment(_in_url)
_URL.filters["urlencode"] = lambda value: Verbatim(
    _TEXT.filters["urlencode"](value).replace("/", "%2F")
)


def url_template(source: str, blame: Blame) -> Template:
    """Of what follows the host."""
    fill = _compiled(source, blame, ("url",), lambda text: _URL.from_string(text).render)
    return lambda values: quote(fill(values), safe="%/?#[]@!$&'()*+,;=:{}")


def body_template(source: Any, blame: Blame, place: tuple[str | int, ...] = ("body",)) -> Template:
    """Each text in it is a template. One that is only `{{ … }}` keeps its value's type."""
    if isinstance(source, dict):
        named = {
            str(key): body_template(item, blame, (*place, key)) for key, item in source.items()
        }
        return lambda values: {key: fill(values) for key, fill in named.items()}
    if isinstance(source, list):
        items = [body_template(item, blame, (*place, at)) for at, item in enumerate(source)]
        return lambda values: [fill(values) for fill in items]
    if not isinstance(source, str):
        return lambda values: plain(source)
    return _compiled(source, blame, place, _typed)


def _typed(source: str) -> Template:
    if alone := _ALONE.fullmatch(source):
        expression = _TEXT.compile_expression(alone[1], undefined_to_none=False)
        return lambda values: _defined(expression(values))
    return _TEXT.from_string(source).render


def _compiled(
    source: str, blame: Blame, place: tuple[str | int, ...], compile: Callable[[str], Template]
) -> Template:
    try:
        template = compile(VARIABLE.sub(rf"{{{{ {ENVIRONMENT}['\1'] }}}}", source))
    except jinja2.TemplateSyntaxError as error:
        remedy = "Fix the Jinja tag, or put literal braces between {% raw %} and {% endraw %}."
        raise blame(f"{(error.message or '').rstrip('.')}. {remedy}", *place) from None

    def fill(values: Values) -> Any:
        try:
            return template(values)
        except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
            given = ", ".join(name for name in values if name != ENVIRONMENT)
            problem = f"{str(error).rstrip('.')}, in the case {values['id']}. It has: {given}."
            raise blame(problem, *place) from None

    return fill
