"""Lists and objects in a cell: JSON, or Python's spelling, which is how pandas writes them."""

import ast
import json
import re
import warnings
from typing import Any

_TOKEN = re.compile(
    r"""(?P<text> '(?:[^'\\]|\\.)*+'? | "(?:[^"\\]|\\.)*+"? )
      | \b(?P<word> None | True | False | nan )\b
      | \b(?:array|np\.\w++)\( | (?:,\s*+dtype=[^()]*+)?\)  # NumPy's wrapping, which is dropped.
    """,
    re.VERBOSE | re.DOTALL,
)
_SPACED = re.compile(r'\s["\w-]|\d\.[\s\]]')  # NumPy writes 1.0 as `1.`
_WORDS = {"None": "null", "nan": "null", "True": "true", "False": "false"}


class NoCommas(ValueError):
    """NumPy's `['a' 'b']`, which Python itself would read as `['ab']`."""


def structure_in(text: str, *, numbers_as_text: bool = False) -> Any:
    """Raises ValueError. Python's spelling is rewritten as JSON, so nothing is evaluated but
    each quoted text."""
    number = str if numbers_as_text else None
    try:
        try:
            value = json.loads(text, parse_int=number, parse_float=number, parse_constant=str)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):  # Of escapes that Python does not know.
                text = _TOKEN.sub(_as_json, text)
            value = json.loads(text, parse_int=number, parse_float=number, parse_constant=str)
        json.dumps(value, ensure_ascii=False).encode()  # Refuses a lone surrogate.
    except json.JSONDecodeError as error:
        if error.msg == "Expecting ',' delimiter" and _SPACED.match(text, error.pos - 1):
            raise NoCommas from None
        raise
    except (SyntaxError, RecursionError) as error:
        raise ValueError(error) from None
    return value


def _as_json(token: re.Match[str]) -> str:
    if token["text"]:
        return json.dumps(ast.literal_eval(token["text"]))
    return _WORDS.get(token["word"], "")
