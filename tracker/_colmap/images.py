"""Write keyframes as images that COLMAP reads with the pixels that were tracked."""

import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._colmap.frames import Frame
from tracker._colmap.library import pycolmap

_JPEG = (".jpg", ".jpeg")
_READABLE = (*_JPEG, ".png", ".bmp", ".tif", ".tiff", ".pgm", ".pnm", ".ppm")
_QUALITY = 95


def save_keyframe(frame: Frame, folder: Path) -> str:
    """Return its name in the folder."""
    if frame.file is None:
        name = f"{frame.number:06}.jpg"
    else:
        name = os.fsencode(frame.file.name).decode(errors="replace")  # COLMAP's names are UTF-8
        name += "" if frame.file.suffix.lower() in _READABLE else ".png"
    while (folder / name).exists():  # as a.webp would be, after a.webp.png
        name = f"_{name}"
    data = frame.file.read_bytes() if frame.file and not frame.is_converted else b""
    if _is_read_alike(data, name, frame.pixels):
        (folder / name).write_bytes(data)
    else:
        write_image(folder / name, frame.pixels)
    return name


def write_image(path: Path, pixels: NDArray[Any]) -> None:
    """Write grey or BGR bytes, in the format of the name."""
    if path.suffix.lower() in _JPEG:
        path.write_bytes(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1].data)
        return
    # Where pycolmap was imported before zlib, cv2's PNG encoder ends the process.
    rgb = np.ascontiguousarray(pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    if not pycolmap().Bitmap.from_array(rgb).write(str(path)):
        raise OSError(f"cannot write the image {path.name}; is the disk full?")


def _is_read_alike(data: bytes, name: str, pixels: NDArray[Any]) -> bool:
    """Whether a file can be copied. COLMAP does not turn an image as its EXIF data says."""
    if not data.startswith(b"\xff\xd8" if name.lower().endswith(_JPEG) else b"\x89PNG"):
        return False
    if b"Exif\0" not in data and b"eXIf" not in data:
        return True
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    return np.array_equal(np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), flags)), pixels)
