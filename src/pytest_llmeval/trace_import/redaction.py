"""Takes keys and personal data out of a case, by the rules of NoSecrets and NoPersonalData."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pytest_llmeval.masking import MASK, Masker, names_a_secret
from pytest_llmeval.metrics.rules.personal_data import PERSONAL
from pytest_llmeval.metrics.rules.safety import SECRETS
from pytest_llmeval.metrics.rules.wording import plain_typography
from pytest_llmeval.outputs.attachments import is_encoded

KEY = "key"
# To find a private key its first line will do. To mask one, all of it must go.
_PRIVATE_KEY = SECRETS["private_key"][0] + r"(?s:.*?)(?:-----END [A-Z ]+-----|\Z)"
_BASIC = r"(?i:authorization)[\"' :=]{1,9}Basic(?: |%20)(?P<found>[A-Za-z\d+/]{8,}+=*)"
_PAIR = r"""[\w.$%-]++=(?:"{1,2}[^\s";,]++"|(?:[^\s;,"'\\]|,(?! ))*+)"""
_ATTRIBUTE = r"(?i:expires=\w{3,9}, [\w :-]{0,24}GMT|(?:httponly|secure|partitioned)\b(?!=))"
_COOKIES = (
    r"""(?i:cookies?)(?:["' ]{0,4}[:=]|["']{1,2},)(?: ?\[)? {0,4}b?["' ]{0,4}"""
    rf"(?P<found>{_PAIR}(?:[;,] ?(?:{_ATTRIBUTE}|{_PAIR}))*+|\{{[^{{}}]++\}})"
)
_ESCAPE = re.compile(r"""\\+([nrt"'])""")
# Most texts have none of these, which spares the slower searches.
_SIGNS = {
    **dict.fromkeys(PERSONAL, r"\d(?:\D{0,3}\d){3}"),
    **dict.fromkeys(("email", "url_password"), "@"),
    "credential": "key|secret|token|passw|bearer",
    "api_key": "[_-]|aiza|akia|asia",
    "jwt": "eyj",
    "basic": "basic",
    "cookie": "cookie",
}
_TELLING_NAME = f"{_SIGNS['credential']}|[cC]ookies"


class Redactor:
    def __init__(self, patterns: Iterable[str], *, personal: bool, allow: Iterable[str]) -> None:
        self._masker = Masker(patterns)
        self._allowed = {text.casefold() for text in allow}
        kinds = {**SECRETS, "private_key": (_PRIVATE_KEY, bool), "basic": (_BASIC, bool)}
        kinds |= {"cookie": (_COOKIES, bool), **(PERSONAL if personal else {})}
        self._kinds = [
            (kind, _SIGNS.get(kind, ""), re.compile(pattern, re.ASCII), is_real)
            for kind, (pattern, is_real) in kinds.items()
        ]
        self._signs = {sign: re.compile(sign) for _, sign, *_ in self._kinds}

    def row(self, row: dict[str, Any]) -> tuple[dict[str, Any], Counter[str]]:
        """The masked row, and how many values of each kind were in it."""
        found = Counter[str]()
        return self._value(self._masker.value(row), "", found), found

    def _value(self, value: Any, name: str, found: Counter[str]) -> Any:
        if isinstance(value, dict):
            jar = "cookie" if name.lower() == "cookies" else None
            return {
                self._text(key, "", found): self._value(item, jar or key, found)
                for key, item in value.items()
            }
        match value:
            case [str(header), str(text)] if header.lower() in ("cookie", "set-cookie"):
                return [header, self._text(text, f"{header}: ", found)]
            case list():
                return [self._value(item, name, found) for item in value]
        if not isinstance(value, str | int | float) or is_encoded(text := str(value)):
            return value
        # A data frame turns a column of phone numbers into floats.
        text = re.sub(r"\A(\d+)\.0\Z", r"\1", text)
        is_telling = re.search(_TELLING_NAME, name) or not re.search("[a-zA-Z]", text)
        lead = f"{name}: " if is_telling else ""
        is_secret = isinstance(value, str) and names_a_secret(name)
        masked = self._text(MASK if is_secret else text, lead, found)
        return value if masked == text else masked

    def _text(self, text: str, lead: str, found: Counter[str]) -> str:
        """`lead` is the name of its field, which may say that it is a phone number or a token."""
        searched = text if text.isascii() else "".join(map(_in_ascii, text))
        # An error quotes text as Python or JSON writes it.
        spellings = {searched, _ESCAPE.sub(_unescaped, searched)}
        places = [place for each in spellings for place in self._places(text, lead, each)]
        pieces, done = [], 0
        for start, end, kind in sorted(places):
            if start >= done:
                pieces += [text[done:start], MASK if kind == KEY else f"[{kind}]"]
                found[kind] += kind != KEY
            done = max(done, -end)
        text = "".join([*pieces, text[done:]])
        found[KEY] += text.count(MASK)
        return text

    def _places(self, text: str, lead: str, spelling: str) -> Iterator[tuple[int, int, str]]:
        """Each value's start, its end negated so that the longest sorts first, and its kind."""
        searched = lead + spelling
        lower = searched.lower()
        signs = {sign for sign, pattern in self._signs.items() if pattern.search(lower)}
        for kind, sign, pattern, is_real in self._kinds:
            for match in pattern.finditer(searched) if sign in signs else ():
                start, end = (n - len(lead) for n in match.span(pattern.groupindex.get("found", 0)))
                if (
                    start >= 0
                    and text[start:end].casefold() not in self._allowed
                    and is_real(match)
                ):
                    yield start, -end, kind if kind in PERSONAL else KEY


def _unescaped(escape: re.Match[str]) -> str:
    """As long as the escape, so that places stay as they are."""
    return ("\n" if escape[1].isalpha() else escape[1] * 2).ljust(len(escape[0]))


@cache
def _in_ascii(character: str) -> str:
    """The patterns know ASCII. One character stands for one, so that places stay as they are."""
    if unicodedata.name(character, "").startswith("LATIN"):
        bare = unicodedata.normalize("NFKD", character)[0]
        return bare if bare.isascii() else "x"
    plain = " " if character == "—" else plain_typography(character)
    return plain if len(plain) == 1 else character
