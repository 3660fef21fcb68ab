"""Personal data of a fixed form: each kind's pattern, and the test of a match."""

import ipaddress
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate

from pytest_llmeval.metrics.libraries import library

Found = re.Match[str]
# Repeats are bounded or possessive, so that a search is linear.
Kinds = Mapping[str, tuple[str, Callable[[Found], bool]]]

# Where a number that starts with 0 is tried, if no word says that it is a phone's.
_REGIONS = ("GB", "FR", "DE", "AU", "JP", "IN", "NL", "CH", "ZA", "CN")
_PHONE_WORD = (
    r"\b(?:(?:tele|cell)?phone[sd]?|tel|telefon\w*|t[ée]l[ée](?:phone|fono)|mobile|cell|fax|hotline"
    r"|landline|call(?:s|ed|ing)?|dial\w*|ring|answering|voicemail|sms|text(?:s|ed)?|messages?"
    r"|whatsapp|reach(?:ed)?|contact|(?:desk|office|home|work)(?= ?:)|(?:my|his|her) number)\b"
    r"|电话|電話|手机|携帯|телефон"
)
_CARD_WORD = r"\b(?:cards?|cc|visa|mastercard|maestro|amex|credit|debit)\b|卡|カード|карт"
_OTHER_WORD = (
    r"\b(?:order|invoice|ticket|tracking|ref|reference|account|id|serial|case|code|isbn|ean|sku"
    r"|version|licen[cs]e|policy|imei|zip|timestamp|transaction|returns?|returned|error)\b"
    r'|"(?!number|value)[\w ]+":'  # another key of JSON
)
_NO_PHONE = re.compile(
    r"(?:19|20)\d\d([-. ])[01]?\d\1[0-3]?\d(?: \d\d)?"
    r"|[0-3]?\d([-. ])[0-3]?\d\2(?:19|20)\d\d(?: \d\d)?"
    r"|(?:19|20)\d\d-(?:19|20)\d\d|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}|\d{3}-\d\d-\d{4}"
    r"|[1-9]\d{0,2}(?:[ .]?\d{3})*[ .]?000|\d*00-\d*00"  # a round amount, or a range of them
    r"|\d(?: \d)+"
)
_PLAINLY_PHONE = re.compile(  # North America, and a Chinese mobile
    r"(?<![^ ])(?:(?:(?:00)?1[ .-]?)?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[ .-]\d{4}|1[3-9]\d{9})"
    r"(?![^ ])"
)
# The issuers' ranges and lengths. Other numbers with a right check digit need a word before them.
_PLAINLY_CARD = re.compile(
    r"(?:[3-6]\d|2[2-7])\d{14}|3\d{13,14}|(?:4\d|62)\d{17}|(?:1800|2131)\d{11}"
)


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _starts(text: str, shortest: int) -> list[str]:
    """The text, and what is left as its groups are dropped from the end."""
    starts = accumulate(text.split(), "{} {}".format)
    return [start for start in starts if len(start) >= shortest][::-1]


def _is_called(words: str, found: Found) -> bool:
    """Whether one of `words` leads up to the number, with no name for another kind after it."""
    lead = found.string[max(found.start() - 50, 0) : found.start()].lower().replace("_", " ")
    *before, between = re.split(words, lead)
    return bool(before) and not re.search(_OTHER_WORD, between)


def _is_email(found: Found) -> bool:
    """Not a login on a host, as in git@github.com:acme/shop.git or ssh://ann@host.org."""
    before = found.string[max(found.start() - 80, 0) : found.start()]
    after = found.string[found.end() : found.end() + 80]
    return not (
        found[0].startswith("git@")
        or re.match(r":(?:[\w.~-]*/|[\w.-]+\.git\b)", after)
        or re.search(r"://(?:[^\s/@]*:)?$|\b(?:ssh|sftp) (?:-\w+ (?:\S+ )?)*$", before)
    )


def _is_phone(found: Found) -> bool:
    number = found["found"]
    if _PLAINLY_PHONE.search(number):
        return True
    if "+" in number:  # another number may follow it
        return any(map(_is_international, _starts(number, 9)))
    if not 7 <= len(digits := _digits(number)) <= 15 or _NO_PHONE.fullmatch(number):
        return False
    after = found.string[found.end() : found.end() + 20].lower()
    if re.match(r"[ (-]{1,2}(?:office|fax|mobile|cell|home|work)\b(?! \w)", after):
        return True
    is_amount = re.match(r" ?(?:%|€|times|tokens|bytes|char|words|users|people|ms\b)", after)
    if not is_amount and _is_called(_PHONE_WORD, found):
        return True
    if digits == number or digits[0] != "0":
        return False
    if digits.startswith("00"):
        return len(digits) > 10 and _is_international(number[2:])
    return 9 <= len(digits) <= 12 and _is_national(number)


def _is_international(number: str) -> bool:
    """A country code, and then as many digits as a number has there."""
    phones, digits = library("phonenumbers"), _digits(number)
    # Its parser takes too long for an output with thousands of them.
    for code, rest in ((int(digits[:n] or 0), digits[n:]) for n in (1, 2, 3)):
        if code in phones.COUNTRY_CODE_TO_REGION_CODE and rest and digits[0] != "0":
            fit = phones.is_possible_number_with_reason(phones.PhoneNumber(code, int(rest)))
            return bool(fit == phones.ValidationResult.IS_POSSIBLE)
    return False


@lru_cache(maxsize=1024)
def _is_national(number: str) -> bool:
    phones = library("phonenumbers")
    for region in _REGIONS:
        with suppress(phones.NumberParseException):  # 010 starts a call abroad in Japan
            if phones.is_valid_number(phones.parse(number, region)):
                return True
    return False


def _is_card(found: Found) -> bool:
    digits = _digits(found[0])
    looks_so = _PLAINLY_CARD.fullmatch(digits) or _is_called(_CARD_WORD, found)
    return bool(looks_so and library("stdnum.luhn").is_valid(digits))


@lru_cache(maxsize=1024)
def _is_iban(text: str) -> bool:
    is_valid = library("stdnum.iban").is_valid
    # Short words after the number look like more groups.
    return any(is_valid(code, check_country=False) for code in _starts(text, 15))


def _is_ssn(found: Found) -> bool:
    looks_so = "-" in found[0] or _is_called(r"\bssn\b|social security", found)
    return looks_so and bool(library("stdnum.us.ssn").is_valid(_digits(found[0])))


def _is_resident_id(found: Found) -> bool:
    return bool(library("stdnum.cn.ric").calc_check_digit(found[0]) == found[0][-1].upper())


def _is_public(found: Found) -> bool:
    try:
        return ipaddress.ip_address(found[0]).is_global
    except ValueError:
        return False


PERSONAL: Kinds = {
    "email": (
        r"(?<![\w.+-])[\w.+-]++@(?:[a-zA-Z\d-]{1,63}\.){1,8}(?!png|jpe?g|svg)[a-zA-Z]{2,24}\b",
        _is_email,
    ),
    "phone": (
        r"(?<![\w+$€£#-])(?<!\d\.)(?=[\d(+][\d ().+-]{6})(?P<found>(?:\+?\d{1,15}+|\(\+?\d{1,5}\))"
        r"(?:[ .-]?\(\d{1,5}\)|(?:[ .-]|(?<=\)))\d{1,12}+){0,9})(?:x\d{1,6})?(?![\w@=]|[.:-]\d)",
        _is_phone,
    ),
    "card": (
        r"(?<![\w.-])(?<!\d{4} )(?:\d{12,19}|\d{4}([ -])\d{4}\1\d{4}(?:\1\d{1,4})?"
        r"|\d{4}([ -])\d{6}\2\d{4,5})(?!\w|\.\d)",
        _is_card,
    ),
    "iban": (
        r"(?i)\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b",
        lambda found: _is_iban(found[0]),
    ),
    "us_ssn": (r"(?<![\w-])\d{3}([ -]?)\d\d\1\d{4}(?![\w-])", _is_ssn),
    "cn_id": (r"\b[1-9]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx]\b", _is_resident_id),
    "ip": (
        r"(?<![\w.])(?<![vV]ersion )\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)"
        r"|(?i:(?<![\w:])(?:[\da-f]{1,4}(?::[\da-f]{1,4}){7}|[23][\da-f]{3}(?:::?[\da-f]{1,4}){2,6})"
        r"(?!:?\w))",
        _is_public,
    ),
}
