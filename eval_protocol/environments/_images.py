"""Screenshots, as PNG data URLs. A nested list of pixels is a thousand times larger."""

import base64
import io
import struct
import zlib
from itertools import chain
from typing import Any

from eval_protocol.models import ChatCompletionContentPartImageParam

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_BASE64_SIGNATURES = {"iVBORw0K": "png", "/9j/4AAQ": "jpeg", "/9j/2wBD": "jpeg"}
_FILE_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg"}
# A small board with three numbers a cell has the same shape as a picture.
_SMALLEST_SIDE = 32


def image_part(image: Any) -> ChatCompletionContentPartImageParam:
    """A message part for a screenshot.

    It takes pixels (height x width x channels, as lists or an array), a PIL image, the bytes of a PNG or JPEG file,
    their base64, or a data URL.
    """
    url = image_url(image) or _encode_pixels(image)
    if url is None:
        raise ValueError(
            f"image_part cannot read this {type(image).__name__}. It takes height x width x channels integers from 0 "
            "to 255, a PIL image, or a PNG or JPEG file as bytes, base64 or a data URL."
        )
    return ChatCompletionContentPartImageParam(image_url={"url": url})


def image_url(value: Any) -> str | None:
    """The data URL of a value that is plainly a picture, or None."""
    if isinstance(value, str):
        if kind := _BASE64_SIGNATURES.get(value[:8]):
            return f"data:image/{kind};base64,{value}"
        return value if value.startswith("data:image/") else None
    if isinstance(value, bytes):
        kind = next((kind for start, kind in _FILE_SIGNATURES.items() if value.startswith(start)), None)
        return kind and f"data:image/{kind};base64,{base64.b64encode(value).decode()}"
    if _is_pil_image(value):
        file = io.BytesIO()
        value.save(file, format="PNG")
        return image_url(file.getvalue())
    return _encode_pixels(value) if is_bitmap(value) else None


def is_bitmap(value: Any) -> bool:
    """Whether this looks like raw pixels, which take a while to encode."""
    if isinstance(value, (str, int, float, dict)):
        return False
    if _is_pil_image(value):
        return True
    height, width, channels = _shape(value)
    return min(height, width) >= _SMALLEST_SIDE and channels in (3, 4)


def _is_pil_image(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def _shape(value: Any) -> tuple[int, int, int]:
    if isinstance(value, list):
        pixel = value[0][0] if value and isinstance(value[0], list) and value[0] else None
        return (len(value), len(value[0]), len(pixel)) if isinstance(pixel, list) else (0, 0, 0)
    shape = getattr(value, "shape", None)
    return shape if isinstance(shape, tuple) and len(shape) == 3 else (0, 0, 0)


def _encode_pixels(pixels: Any) -> str | None:
    height, width, channels = _shape(pixels)
    if channels not in _PNG_COLOUR_TYPES:
        return None
    try:
        rows = [bytes(chain.from_iterable(row if isinstance(row, list) else row.tolist())) for row in pixels]
    except (TypeError, ValueError, AttributeError):
        return None
    if any(len(row) != width * channels for row in rows):
        return None
    header = struct.pack(">2I5B", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    # Each row starts with its filter, and 0 is none.
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    return image_url(b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header) + _chunk(b"IDAT", body) + _chunk(b"IEND", b""))


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
