"""A date or time as its cell shows it, from the tokens of a number format."""

import calendar
import re
from datetime import datetime, timedelta

from scorer.tables.sheets.sheet import Shown

_PART = re.compile(r"y+|m+|d+|h+|s+(\.0+)?|\[(h+|m+|s+)\]", re.IGNORECASE)
_SECONDS = {"h": 3600, "m": 60, "s": 1}
# ISO already, or in a language other than English, whose LCIDs end in 09, or in the reader's own.
_READ_AS_ISO = re.compile(r"yyyy\\?-mm\\?-dd|\[\$-(?!en|\w*09\]).*(mmm|ddd)|\[\$-(f[48]00|x-sys)")


def is_date_format(tokens: list[str]) -> bool:
    return any(map(_PART.fullmatch, tokens))


def iso_text(moment: datetime) -> str:
    return str(moment).removesuffix(" 00:00:00")


def date_text(days: float, tokens: list[str], from_1904: bool) -> str:
    """Raises OverflowError for a number that is no date."""
    # Excel counts a 29 February 1900 that never was.
    start = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 30 + (days < 60))
    span = timedelta(milliseconds=round(days * 86_400_000))
    iso = str((start + span).time()) if 0 <= days < 1 else iso_text(start + span)
    code = "".join(tokens).lower()
    if _READ_AS_ISO.search(code):
        return iso
    sign = "-" * (days < 0 and bool(re.search(r"\[[hms]+\]", code)))
    span = abs(span) if sign else span
    if "s.0" not in code:
        span = timedelta(seconds=int(span.total_seconds() + 0.5))
    kinds = [token.lower().strip("[]")[0] if _PART.fullmatch(token) else "" for token in tokens]
    pieces = []
    for at, token in enumerate(tokens):
        if token.lower() in ("am/pm", "a/p"):
            pieces.append(token.upper().split("/")[(start + span).hour >= 12])
        elif not kinds[at]:
            pieces.append(literal(token))
        elif token.startswith("["):  # A length of time.
            pieces.append(f"{span.total_seconds() // _SECONDS[kinds[at]]:0{len(token) - 2}.0f}")
        else:
            is_minutes = "".join(kinds[:at])[-1:] == "h" or "".join(kinds[at + 1 :])[:1] == "s"
            pieces.append(_part(token.lower(), start + span, is_minutes, "/p" in code))
    text = sign + " ".join("".join(pieces).split())
    return text if text == iso else Shown(text)


def _part(token: str, moment: datetime, is_minutes: bool, is_12_hour: bool) -> str:
    letters, point, decimals = token.partition(".")
    match letters[0], len(letters):
        case "y", size:
            return str(moment.year)[-2 if size <= 2 else 0 :]
        case "m", size if size > 2:
            return calendar.month_name[moment.month][: {3: 3, 5: 1}.get(size)]
        case "d", size if size > 2:
            return calendar.day_name[moment.weekday()][: {3: 3}.get(size)]
    number = {
        "d": moment.day,
        "h": (moment.hour % 12 or 12) if is_12_hour else moment.hour,
        "m": moment.minute if is_minutes else moment.month,
        "s": moment.second,
    }[letters[0]]
    return f"{number:0{min(len(letters), 2)}}{point}" + f"{moment:%f}"[: len(decimals)]


def literal(token: str) -> str:
    """What a token shows that stands for no part of the value."""
    if token.startswith("[$"):  # A currency and a locale: [$€-407].
        return token[2:-1].partition("-")[0]
    if len(token) == 1:
        return token
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": "", "[": ""}.get(token[0], token)
