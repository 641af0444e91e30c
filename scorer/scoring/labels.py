"""Checks a request's candidates, and gives each label its spellings."""

from collections import Counter

from scorer.errors import InvalidRequest, quoted
from scorer.protocol.api import Notice, ScoreRequest


def invalid_candidates(message: str, code: str = "invalid_candidates") -> InvalidRequest:
    return InvalidRequest(message, param="candidates", code=code)


def read_labels(
    request: ScoreRequest, max_candidates: int
) -> tuple[dict[str, list[str]], list[Notice]]:
    given = request.candidates
    if not given:
        raise invalid_candidates("`candidates` is required, and needs at least one entry.")
    count = len(given)
    if isinstance(given, dict) and count <= max_candidates:
        count = sum(1 if isinstance(s, str) else len(s) for s in given.values())
    if count > max_candidates:
        raise invalid_candidates(
            f"`candidates` has {count:,} entries; the limit is {max_candidates:,} "
            "(--max-candidates).",
            "too_many_candidates",
        )
    notices = []
    if isinstance(given, dict):
        labels = {label: [s] if isinstance(s, str) else s for label, s in given.items()}
    else:
        labels = {candidate: [candidate] for candidate in given}
        if len(labels) < len(given):
            repeated = [quoted(text) for text, times in Counter(given).items() if times > 1]
            notices.append(
                Notice(
                    "duplicate_candidate", f"Repeated, and scored once: {', '.join(repeated[:10])}."
                )
            )
    for label, spellings in labels.items():
        if not spellings or not all(spellings):
            place = quoted(label) if isinstance(given, dict) else given.index(label)
            raise invalid_candidates(f"`candidates[{place}]` is empty, or has an empty spelling.")
    _check_options(request, labels)
    return labels, notices


def _check_options(request: ScoreRequest, labels: dict[str, list[str]]) -> None:
    if request.mode == "first_token" and (request.eos or request.normalize != "none"):
        other = "eos" if request.eos else "normalize"
        raise InvalidRequest(f'`{other}` has no meaning with `mode` "first_token".', param=other)
    if request.normalize == "none":
        return
    if request.top_candidates:
        raise InvalidRequest(
            "`top_candidates` cannot rank by `normalize`: a candidate that begins badly could "
            "still win by its length, so none could be left out. Send only one of the two.",
            param="top_candidates",
        )
    for label, spellings in labels.items():
        if len(spellings) > 1:
            raise InvalidRequest(
                f"`normalize` needs one spelling a label, and {quoted(label)} has "
                f"{len(spellings)}.",
                param="normalize",
            )
        if request.normalize == "chars" and spellings[0].isspace():
            raise InvalidRequest(
                f'`normalize` "chars" cannot divide by the length of {quoted(label)}, which is '
                "only whitespace.",
                param="normalize",
            )
