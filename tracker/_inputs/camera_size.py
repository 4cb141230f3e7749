"""Whether a calibration is for frames of some size."""

from typing import Any

from numpy.typing import NDArray

from tracker._inputs.images import describe_size

Size = tuple[int, int]

# How far a centre lies from a frame's middle, as a share of each side. Rectification moves it by up
# to 0.14. A frame of two thirds the size moves it by 0.25, and one of 1.5 times by 0.17.
_MAX_OFFSET = 0.15
# A lens alone moves it less than this. So a centre beyond the second from this frame's middle, and
# within the first of a related size's, belongs to that size.
_USUAL_OFFSET, _ODD_OFFSET = 0.035, 0.0625
_SCALES = (3 / 4, 4 / 5, 5 / 6, 6 / 5, 5 / 4, 4 / 3)
# Common formats, of which one sensor often gives several.
_FORMATS = (
    *((320, 180), (320, 240), (424, 240), (640, 360), (640, 400), (640, 480), (752, 480)),
    *((848, 480), (960, 720), (1280, 720), (1280, 800), (1280, 960), (1280, 1024), (1440, 1080)),
    *((1920, 1080), (1920, 1200), (1920, 1440), (2048, 1080), (3840, 2160), (4096, 2160)),
)
_MAX_FOCAL_LENGTHS = 16  # across a frame; so many are 166 degrees for a pinhole


def check_size(matrix: NDArray[Any], stated: Size | None, frame: Size) -> None:
    """Raise if the camera states another size than the frame's, or its matrix implies one."""
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    but = f"but frame is {describe_size(frame)}"
    remedy = "scale fx and cx to the frame's width and fy and cy to its height"
    if stated:
        if stated != frame:
            raise ValueError(
                f"camera is for frames of {stated[0]}x{stated[1]} {but}; if frames were resized, "
                f"{remedy}; if cropped, subtract the crop's corner from cx and cy; then state "
                f"size={frame}"
            )
        return
    proviso = f"if the matrix is right, as for a crop, give Camera(..., size={frame})"
    if not _is_centre_of((cx, cy), frame):
        width, height = (round(2 * at + 0.5) if at > 1 else 1 for at in (cx, cy))
        raise ValueError(
            f"camera is for frames of about {width}x{height}, to judge by its centre "
            f"({cx:g}, {cy:g}), {but}; {remedy}, or {proviso}"
        )
    if max(frame[0] / fx, frame[1] / fy) > _MAX_FOCAL_LENGTHS:
        raise ValueError(
            f"camera has focal lengths of {fx:g} and {fy:g} {but}; "
            f"give them in pixels, or {proviso}"
        )


def _is_centre_of(centre: tuple[float, float], frame: Size) -> bool:
    offset = _offset(centre, frame)
    if not _ODD_OFFSET < offset <= _MAX_OFFSET:
        return offset <= _ODD_OFFSET
    width, height = frame
    formats = [size if width >= height else size[::-1] for size in _FORMATS]
    related = [
        *(size for size in formats if frame in formats or size[0] == width or size[1] == height),
        *((scale * width, scale * height) for scale in _SCALES),
        (height, width),
    ]
    return all(_offset(centre, size) > _USUAL_OFFSET for size in related)


def _offset(centre: tuple[float, float], size: tuple[float, float]) -> float:
    """Programs put the middle at half of a side, or half a pixel before that."""
    pairs = zip(centre, size, strict=True)
    return max((abs(at + 0.25 - side / 2) - 0.25) / side for at, side in pairs)
