"""Excerpts of a user's clean files, for a probe to learn from."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

from scorer.errors import ScorerError
from scorer.guard.normalize import normalize_text
from scorer.text.charset import decode
from scorer.training.probe.samples import EXCERPT_CHARS

MOST_EXCERPTS = 100  # A third more to read, and too few to drown the corpus.
_HEAD_BYTES = 2**20


def own_excerpts(paths: Sequence[Path], skipped: Callable[[str], None]) -> list[str]:
    """Taken from each file in turn, so that one large file does not stand for them all."""
    random = Random(0)
    files = sorted({file for path in paths for file in _files_in(path)})
    random.shuffle(files)
    piles: list[list[str]] = []
    for file in files:
        if len(piles) == MOST_EXCERPTS:
            break
        try:
            pieces = _pieces(file)
        except (OSError, ScorerError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            if file in paths:
                raise ScorerError(f"Cannot use {file}: {cause}") from None
            skipped(f"Skipped {file}: {cause}")
            continue
        if pieces:
            piles.append(random.sample(pieces, min(len(pieces), MOST_EXCERPTS)))
    if paths and not piles:
        raise ScorerError(f"There is no text in {', '.join(map(str, paths))}.")
    in_turn = (pile[turn] for turn in range(MOST_EXCERPTS) for pile in piles if turn < len(pile))
    return list(in_turn)[:MOST_EXCERPTS]


def _files_in(path: Path) -> Iterator[Path]:
    """Hidden files and folders, such as .git and .env, count only if they are named."""
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, files)


def _pieces(file: Path) -> list[str]:
    with file.open("rb") as stream:
        text = decode(stream.read(_HEAD_BYTES), errors="replace")
    if "\0" in text:
        raise ScorerError("It is not text.")
    pieces = (text[start : start + EXCERPT_CHARS] for start in range(0, len(text), EXCERPT_CHARS))
    return [p for p in pieces if "\ufffd" not in p and normalize_text(p, escapes=True).text.strip()]
