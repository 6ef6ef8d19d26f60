"""Reads numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MARKS = (".", ",")
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "\u2013", "\u2014", "\\n"}
_PLAIN_FORMS = {0x2212: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # Full-width ones.
_CURRENCY = r"[$€£¥₹₩₽]|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|CNY"
_AFFIXES = re.compile(
    rf"([+-]?)\s?({_CURRENCY})?\s?([+-]?)([\d.,](?:[\d.,'\u2019\s]{{0,130}}\d)?)([eE][+-]?\d{{1,2}})?(-?)\s?({_CURRENCY}|%)?"
)
_PLAIN = {mark: re.compile(rf"-?(?:0|[1-9]\d{{0,99}})(\{mark}\d+)?") for mark in MARKS}
_DIGITS = {
    mark: re.compile(
        rf"(0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group}'\u2019\s]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})?(?:\{mark}(\d+))?"
    )
    for mark, group in ((".", ","), (",", r"\."))
}


class Number(NamedTuple):
    value: float
    unit: str


class Reading(NamedTuple):
    values: list[float]
    unit: str


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def read_number(text: str, mark: str) -> Number | None:
    """None for what is no number with this decimal mark, such as a code with leading zeros."""
    text = text.translate(_PLAIN_FORMS)
    in_brackets = text.startswith("(") and text.endswith(")")  # An accountant's minus.
    if not (found := _AFFIXES.fullmatch(text[1:-1] if in_brackets else text)):
        return None
    before, currency, sign, digits, exponent, after, unit = found.groups("")
    signs = before + sign + after + "-" * in_brackets
    if len(signs) > 1 or not (parts := _DIGITS[mark].fullmatch(digits)):
        return None
    whole = re.sub(r"\D", "", parts[1] or "0")
    # A whole number stays one, since a float would round a long id.
    value = float(f"{whole}.{parts[2] or 0}{exponent}") if parts[2] or exponent else int(whole)
    return Number(-value if signs == "-" else value, currency + unit)


def is_a_number(text: str) -> bool:
    return any(read_number(text, mark) for mark in MARKS)


def read_numbers(texts: Iterable[str], mark: str) -> Reading | None:
    """None if there are none, if one is no number, or if their units differ."""
    values: list[float] = []
    units = {""}
    for text in texts:
        if plain := _PLAIN[mark].fullmatch(text):  # Most are, and this is several times quicker.
            values.append(float(text.replace(",", ".")) if plain[1] else int(text))
        elif number := read_number(text, mark):
            values.append(number.value)
            units.add(number.unit)
        else:
            return None
    return Reading(values, max(units)) if values and len(units) <= 2 else None
