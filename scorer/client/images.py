"""Images as the `data:` URLs that a service takes. It opens no file itself."""

import base64
import io
import mimetypes
import os
from pathlib import Path
from typing import Any

from scorer.errors import InvalidRequest, quoted

_LARGEST_FILE = 2**27
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def image_url(image: Any) -> str:
    """A `data:` URL for a file's path, an open file or its bytes, or an image of Pillow's."""
    kind = None
    if isinstance(image, str | os.PathLike):
        kind, image = mimetypes.guess_type(image)[0], image_file(Path(image))
    elif hasattr(image, "getexif"):
        kind = "image/png" if image.mode in _PNG_MODES else "image/tiff"
        exif = image.getexif()
        image = image if image.mode in (*_PNG_MODES, "I", "F") else image.convert("RGBA")
        image.save(saved := io.BytesIO(), kind.removeprefix("image/"), exif=exif)
        image = saved.getvalue()
    elif hasattr(image, "read"):
        image = image.read()
    return f"data:{kind or 'image/png'};base64,{base64.b64encode(image).decode()}"


def image_file(path: Path) -> bytes:
    try:
        if not path.is_file():  # A pipe or a device might never end.
            problem = "There is no such file"
        elif path.stat().st_size > _LARGEST_FILE:
            problem = f"It has over {_LARGEST_FILE:,} bytes, which is the limit"
        else:
            return path.read_bytes()
    except OSError as error:
        problem = error.strerror or str(error)
    raise InvalidRequest(
        f"Cannot read the image {quoted(str(path), 300)}: {problem}.", code="invalid_image"
    )
