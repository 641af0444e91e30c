"""Images in a table: a folder of them as rows, and those that a Parquet file holds."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scorer.tables.records import Unreadable

# Some that the service cannot read are listed too, so that they fail and are not passed over.
_SUFFIXES = ".jpg .jpeg .jfif .png .webp .avif .gif .bmp .tif .tiff .heic .heif".split()
_SPLITS = {"train", "test", "val", "valid", "validation", "dev"}


class EmbeddedImage(dict[str, Any]):
    """A cell of Hugging Face's `Image` type. Its bytes stay out of what a job writes."""

    data: bytes


def list_folder(folder: Path, listing: Path) -> None:
    """Writes JSON Lines, with each `image`, and the name of its subfolder as `label`."""
    images = sorted(path.relative_to(folder).parts for path in _images_in(folder, above=set()))
    if not images:
        raise Unreadable("It is a folder, and has no images.")
    if all(parts[0].lower() in _SPLITS for parts in images):
        raise Unreadable(
            f"Its subfolders are splits, not labels. Give one, such as {folder / images[-1][0]}."
        )
    rows = ({"image": "/".join(p), "label": p[0] if len(p) > 1 else None} for p in images)
    listing.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def _images_in(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Follows a link, unless it leads back up."""
    for path in folder.iterdir():
        if path.name.startswith((".", "__MACOSX")):
            continue
        if not path.is_dir():
            yield from [path] * (path.suffix.lower() in _SUFFIXES)
        elif path.resolve() not in (inside := above | {folder.resolve()}):
            yield from _images_in(path, inside)
