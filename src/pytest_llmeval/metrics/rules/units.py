"""The unit of measure that goes with an answer."""

import re
from functools import cache
from itertools import product

from pytest_llmeval.metrics.rules.common import compiled

Meanings = set[tuple[str, ...]]  # each way to read a unit: ("km", "h") is km/h
# Each unit's symbol, and its other spellings. A word may also have a plural or a capital.
_METRIC = {
    "m": "meter metre",
    "g": "gram gramme",
    "s": "second sec",
    "L": "l liter litre",
    "N": "newton",
    "J": "joule",
    "W": "watt",
    "V": "volt",
    "A": "ampere amp",
    "Ω": "ohm",
    "Pa": "pascal",
    "Hz": "hertz",
    "mol": "mole",
    "cal": "calorie",
    "Wh": "",
    "eV": "",
    "B": "byte",
    "bit": "",
}
_PREFIXES = {"": "", "n": "nano", "μ": "micro", "m": "milli", "c": "centi", "d": "deci"}
_PREFIXES |= {"k": "kilo", "M": "mega", "G": "giga", "T": "tera"}
_OTHERS = {
    "in": "inch inches",
    "ft": "foot feet",
    "yd": "yard",
    "mi": "mile",
    "acre": "",
    "ha": "hectare",
    "oz": "ounce",
    "lb": "lbs pound",
    "ton": "tonne",
    "gal": "gallon",
    "cup": "",
    "pint": "",
    "quart": "",
    "min": "minute",
    "h": "hr hrs hour",
    "day": "",
    "week": "",
    "month": "",
    "yr": "yrs year",
    "%": "percent",
    "rad": "radian",
    "K": "kelvin",
    "°": "degree deg",
    "°C": "celsius degree °",
    "°F": "fahrenheit degree °",
    "dollar": "USD",
    "euro": "EUR €",
    "GBP": "pound £",
    "cent": "¢",
}
_MONEY = {"$": "dollar", "€": "euro", "£": "GBP"}
# In this order, they leave a unit with no markup, and written in one way.
_REWRITES = (
    (r"\^\{?\\circ\}?", "°"),
    (r"\\(?:text|math|mbox|boxed)[a-z]*|\\[,;:! )\]]|\\(?=%)|[{}$~*]", " "),
    (r"\\mu\s*|µ", "μ"),
    (r"\\Omega", "Ω"),
    (r"(?:°|\bdegrees?)\s*(C|F)(?:elsius|ahrenheit)?\b", r"°\1"),
    (r"\s*(?:\^\s*2|²|\bsquared)", "^2"),
    (r"\s*(?:\^\s*3|³|\bcubed)", "^3"),
    (r"\b(?:square|sq\.?)\s+(\w+)", r"\1^2"),
    (r"\b(?:cubic|cu\.?)\s+(\w+)", r"\1^3"),
    (r"(?<![a-z])mph\b", "mi/h"),
    (r"(?<![a-z])km?ph\b", "km/h"),
    (r"\s*/\s*|\s+per\s+|\s+an\s+(?=hour)", "/"),
    (r"\bin\s+\w", ""),  # as in "5 in all"
)
_PART = r"(?:°?[^\W\d]++|[°%€£¢])(?:\^[23])?"
_UNIT = rf"\s*(?P<unit>{_PART}(?:/{_PART})*)"
_AFTER = 60  # characters


def unit_of(answer: str, text: str) -> tuple[str, Meanings] | None:
    """The known unit with which `answer` ends, or else which stands beside it in `text`."""
    place = compiled(rf"(?r)(?<![\d.^]|\^\{{){re.escape(answer)}(?!\d)").search(text)
    before, after = (text[: place.start()], text[place.end() :][:_AFTER]) if place else ("", "")
    after = after.partition("\n")[0]
    # In 2m + 3s the letters are variables.
    amount = r"(?:[^=]*=)?(?:[^A-Za-z\\]|\\[A-Za-z]++|(?<=\d)e(?=-?\d))*?(?:[\dπ)]|\\pi)"
    found = re.fullmatch(rf"{amount}{_UNIT}\s*", _plain(answer)) or re.match(_UNIT, _plain(after))
    if found and (meanings := _meanings(found["unit"])):
        return found["unit"], meanings
    sign = re.match(r"\\?([$€£])", answer) or re.search(r"([$€£])$", before)
    if sign and (answer.startswith("\\$") or not after.lstrip().startswith("$")):
        return sign[1], {(_MONEY[sign[1]],)}
    return None


def _plain(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def _meanings(unit: str) -> Meanings:
    spellings, parts = _spellings(), []
    for part in unit.split("/")[:4]:
        name, mark, power = part.partition("^")
        forms = [name, name.lower(), name.lower().removesuffix("s")] if len(name) > 2 else [name]
        if not (known := next(filter(None, map(spellings.get, forms)), None)):
            break  # such as "kg per box"
        parts.append({symbol + mark + power for symbol in known})
        if known & {*_MONEY.values()}:
            break  # "$18" answers what a day costs, as "18 dollars per day" does
    return set(product(*parts)) if parts else set()


@cache
def _spellings() -> dict[str, set[str]]:
    units = {symbol: words.split() for symbol, words in _OTHERS.items()}
    for (symbol, words), (short, long) in product(_METRIC.items(), _PREFIXES.items()):
        units[short + symbol] = [(long if len(w) > 1 else short) + w for w in words.split()]
    found: dict[str, set[str]] = {}
    for symbol, others in units.items():
        for spelling in (symbol, *others):
            found.setdefault(spelling, set()).add(symbol)
    return found
