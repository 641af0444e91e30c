"""Tells whether a question refers to its options by letter or by place, as "Both A and B" and
"None of the above" do. In another order it would be another question.

A needless match costs only the averaging over orders, so doubtful cases match.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence

_LONGEST = 200  # A longer option is a passage, and its "above" is about itself.
_HOW_MANY = r"(?:all|none|both|neither|either|any|each|some|one|two|three|no)"
_OPTIONS = r"(?:options?|choices?|alternatives?)"
_ANSWERS = rf"(?:{_OPTIONS}|answers?|statements?|responses?)"
_ELSEWHERE = r"(?:above|below|preceding|previous|prior|foregoing|following|aforementioned|others?)"
_ORDINAL = r"(?:first|second|third|fourth|last|next|former|latter)"
_BY_PLACE = re.compile(
    "|".join(
        (
            rf"\b{_HOW_MANY} (?:\w+ )?(?:above|below)\b(?![ -]average| \d)",
            rf"\b{_HOW_MANY} of (?:these|those|them|the {_ELSEWHERE})\b",
            r"\b(?:the|as|see|listed|mentioned|given|stated) (?:above|below)\b(?![ -]average| \d)",
            rf"\b{_ELSEWHERE} (?:\w+ )?{_ANSWERS}\b|\b{_ANSWERS} (?:above|below)\b",
            rf"\b{_ORDINAL} (?:{_OPTIONS}|two|three)\b",
            rf"\b{_ORDINAL} (?:and|or|nor) (?:the )?{_ORDINAL}",
            rf"\b{_OPTIONS} \(?\d|\b(?:both|neither|either) \(?\d\)? (?:and|nor|or|&) \(?\d\b",
            # "The above" in other languages.
            r"\banteriores\b|\bacima\b(?! de)|ci-dessus|précédent[es]|\bprecedenti\b|\bobige",
            r"oben ?genannt|der genannten|bovenstaande|powyższ|ovanstående|yukarıdaki|перечисленн",
            r"вышеуказанн|ما سبق|उपरोक्त|उपर्युक्त|इनमें से",
            r"(?<!\w)以上|上述|上記|위의|(?:semua|tidak) .*di atas",
        )
    ),
    re.IGNORECASE,
)
# Not \b, since Chinese and Japanese put no space around a letter. Nor is "e.g." two letters.
_LETTERS = re.compile(r"(?<![A-Za-zÀ-ž\d'’.])([A-Z]{1,2}|[a-z])(?![A-Za-zÀ-ž\d'’]|\.\w|-[a-z]{2})")
_NAMED_LETTER = re.compile(
    rf"(?i:\b(?:{_OPTIONS}|answer|letter|choose|pick|select|reply|say|only|not|except|as|than|but)"
    r"(?: with)?:? [(\"']?)([A-Z]{1,2})\b"
    r"|\b([A-Z]{1,2})\)? (?:only|alone|if|is (?:correct|right|true|wrong|false))\b"
    rf"|(?i:\b{_OPTIONS} \(?)([a-z])\b"
)


def refers_to_options(instructions: str, options: Collection[str], codes: Sequence[str]) -> bool:
    short = (_plain(text) for text in options if len(text) <= _LONGEST)
    return _names_a_code(instructions, codes) or any(
        _BY_PLACE.search(text) or _names_a_code(text, codes) or _lists_codes(text, codes)
        for text in short
    )


def _plain(text: str) -> str:
    """Labels are often identifiers, such as none_of_the_above."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("_", " ").split())


def _names_a_code(text: str, codes: Sequence[str]) -> bool:
    named = {"".join(found).upper() for found in _NAMED_LETTER.findall(text)}
    return not (named - {"I"}).isdisjoint(codes)


def _lists_codes(text: str, codes: Sequence[str]) -> bool:
    """Two of them, in any language. In one case, since "I" and "a" are also words."""
    found = set(_LETTERS.findall(text))
    return any(len(found.intersection(case)) > 1 for case in (codes, map(str.lower, codes)))
