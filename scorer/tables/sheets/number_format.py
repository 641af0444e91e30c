"""A number as its cell shows it, by the format codes of ECMA-376, part 1, 18.8.31."""

import functools
import math
import operator
import re
from collections.abc import Mapping
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any

from xlrd.formatting import std_format_strings

from scorer.tables.records import Valueless
from scorer.tables.sheets.date_format import date_text, is_date_format, literal
from scorer.tables.sheets.sheet import Shown

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|e[+-]|(?<=/)[1-9]\d*|am/pm|a/p|y+|m+|d+|h+|s+(?:\.0+)?|.',
    re.IGNORECASE | re.DOTALL,
)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?\d+\.?\d*)\]")
_TESTS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "<>": "ne"}
_DIGITS = ("0", "#", "?")
# Built-in formats that follow the reader's country: the usual two, then East Asian and Thai ones.
_LOCAL_DATES = {14, 22, *range(27, 37), *range(50, 59), *range(71, 82)}
_LONGEST_CODE = 255  # As in Excel.


def format_code(number: int, custom: Mapping[int, str]) -> str:
    """A workbook numbers its formats, and does not spell out the built-in ones."""
    built_in = "yyyy-mm-dd" if number in _LOCAL_DATES else std_format_strings.get(number, "General")
    return custom.get(number, built_in)


def cell_value(number: float, code: str, from_1904: bool) -> Any:
    if not math.isfinite(number):
        return Valueless.holding("the error #NUM!")
    if code == "General" or len(code) > _LONGEST_CODE:
        return number_or_text(number, _general(number))
    sections = _sections(code)
    if is_date_format(sections[0]):
        try:
            return date_text(number, sections[0], from_1904)
        except OverflowError:
            return _plain(number)
    return number_or_text(number, _formatted(number, sections))


def number_or_text(number: float, text: str) -> int | float | Shown:
    """The number itself, if it reads the same or the cell hides it."""
    plain = _plain(number)
    return plain if text in ("", str(plain)) else Shown(text)


def _plain(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 1e16 else number


def _general(number: float) -> str:
    """A spreadsheet shows 15 digits, so that 0.1 + 0.2 is 0.3."""
    return str(_plain(number if number.is_integer() else float(f"{number:.15g}")))


@functools.lru_cache(maxsize=1024)
def _sections(code: str) -> list[list[str]]:
    """The tokens for positive numbers, then for negative ones and zero, if the code has them."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return [tokens for tokens in sections[:3] if "@" not in tokens] or [["General"]]


def _formatted(number: float, sections: list[list[str]]) -> str:
    tokens, needs_sign = _section_for(number, sections)
    size = Decimal(_general(abs(number))) * 100 ** tokens.count("%")
    kinds = [token.lower() for token in tokens]
    if "general" in kinds:
        text = "".join(str(size) if t.lower() == "general" else literal(t) for t in tokens)
    elif exponent := next((at for at, kind in enumerate(kinds) if kind in ("e+", "e-")), 0):
        text = _scientific(size, tokens[:exponent], tokens[exponent], tokens[exponent + 1 :])
    elif "/" in tokens and "?" in tokens:
        text = _fraction(size, tokens)
    else:
        text = _decimal(size, tokens)
    is_zero = not re.search("[1-9]", text)
    return "-" * (needs_sign and not is_zero) + " ".join(text.split())


def _section_for(number: float, sections: list[list[str]]) -> tuple[list[str], bool]:
    """And whether a minus goes before it. A section for negative numbers spells its own."""
    usual = [[], [(">=", "0")], [(">", "0"), ("<", "0")]][len(sections) - 1]
    stated = [next(filter(None, map(_CONDITION.fullmatch, tokens)), None) for tokens in sections]
    for at, tokens in enumerate(sections):
        found = stated[at]
        test = found.groups() if found else usual[at] if at < len(usual) else None
        if test is None:
            return tokens, number < 0 and (at == 0 or any(stated))
        if getattr(operator, _TESTS[test[0]])(number, float(test[1])):
            return tokens, number < 0 and not (test[0] == "<" and float(test[1]) <= 0)
    return ["General"], number < 0


def _decimal(size: Decimal, tokens: list[str]) -> str:
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(map(literal, tokens))
    point = tokens.index(".") if "." in tokens else places[-1] + 1
    commas = [at for at, token in enumerate(tokens) if token == "," and at > places[0]]
    last_whole = max((at for at in places if at < point), default=0)
    grouped = any(at < last_whole for at in commas)
    size /= 1000 ** sum(at > last_whole for at in commas)  # A comma after the digits scales.
    before = [token for at, token in enumerate(tokens[:point]) if at not in commas]
    after = [token for at, token in enumerate(tokens[point:], point) if at not in commas]

    decimals = sum(token in _DIGITS for token in after)
    digits = str(_rounded(size.scaleb(decimals))).zfill(decimals + 1)
    split = len(digits) - decimals
    rest = iter(digits[split:].rstrip("0"))
    return _whole(digits[:split].lstrip("0"), before, grouped) + "".join(
        next(rest, "0" * (token == "0")) if token in _DIGITS else literal(token) for token in after
    )


def _whole(digits: str, tokens: list[str], grouped: bool = False) -> str:
    """Fills the places from the right. The first takes all the digits that are left."""
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    digits = digits.zfill(sum("0" in tokens[: at + 1] for at in places))
    marked = [d + "," * (grouped and n > 0 and n % 3 == 0) for n, d in enumerate(digits[::-1])]
    texts = [*map(literal, tokens), "" if places else digits]
    for n, at in enumerate(reversed(places)):
        texts[at] = "".join(reversed(marked[n : None if at == places[0] else n + 1]))
    return "".join(texts)


def _scientific(size: Decimal, mantissa: list[str], mark: str, exponent: list[str]) -> str:
    whole = mantissa[: mantissa.index(".")] if "." in mantissa else mantissa
    step = max(sum(token in _DIGITS for token in whole), 1)
    decimals = sum(token in _DIGITS for token in mantissa[len(whole) :])
    power = size.adjusted() // step * step if size else 0
    if _rounded(size.scaleb(decimals - power)) >= 10 ** (step + decimals):
        power += step
    sign = "-" if power < 0 else mark[1].strip("-")
    digits = _whole(str(abs(power)), exponent)
    return _decimal(size.scaleb(-power), mantissa) + mark[0] + sign + digits


def _fraction(size: Decimal, tokens: list[str]) -> str:
    slash = start = tokens.index("/")
    while start and tokens[start - 1] in _DIGITS:
        start -= 1
    below = "".join(t for t in tokens[slash + 1 :] if t in _DIGITS or t.isdecimal())
    if below.isdecimal() and int(below):
        top, bottom = _rounded(size * int(below)), int(below)
    else:
        nearest = Fraction(size).limit_denominator(10 ** max(len(below), 1) - 1)
        top, bottom = nearest.as_integer_ratio()
    unit = "".join(literal(t) for t in tokens[slash + 1 :] if not (t in _DIGITS or t.isdecimal()))
    if not any(token in _DIGITS for token in tokens[:start]):
        return "".join(map(literal, tokens[:start])) + f"{top}/{bottom}{unit}"
    whole, top = divmod(top, bottom)
    part = f"{top}/{bottom}" if top else ""
    return _whole(str(whole) if whole or not top else "", tokens[:start]) + part + unit


def _rounded(size: Decimal) -> int:
    return int(size.to_integral_value(ROUND_HALF_UP))
