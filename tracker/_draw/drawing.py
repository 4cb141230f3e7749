"""Draw tracks, keypoints, matches and boxes over their images."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._draw.canvas import Canvas, Paint, drawable
from tracker._draw.colours import by_age, by_inlier, by_number, one_colour
from tracker._draw.trails import Drawable, latest_first, recent_part, trails
from tracker._inputs.boxes import box_rows
from tracker._inputs.points import host_points, host_rows
from tracker._results.base import Keypoints
from tracker._results.boxes import Boxes
from tracker._results.matches import Matches
from tracker._results.paths import Paths

_HIDDEN = (150, 150, 150)
_LABEL_OFFSET = (6, -6)  # pixels, clear of the dot


def draw_tracks(
    frame: Any,
    tracks: Drawable | Iterable[Drawable] | Paths,
    *,
    index: int | None = None,
    trail: int | None = None,
    color: str | tuple[int, int, int] = "id",
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
) -> NDArray[np.uint8]:
    """Draw each track as a dot, with a trail through where it has been.

    Parameters
    ----------
    frame : image
        Any image that `detect_corners` takes. It is not changed.
    tracks : Tracks, a sequence of them, or Paths
        A result of `FeatureTracker.update`, or one frame of `load_tracks`, gives trails of one
        step. A sequence, oldest first, gives a step for each of its frames: a ``deque`` of recent
        results, or a slice of `load_tracks`. The tracks that are drawn are those of the last.
        The trail of a track that was lost and found again starts where it returned.
    index : int
        For `Paths`, which frame of the clip this is. A hidden point is drawn as a ring at its best
        guess, and that part of its trail is grey.
    trail : int, optional
        For `Paths`, the steps in a trail; by default 10.
    color : "id", "age" or three values from 0 to 255
        "id" gives each track a colour that it keeps. "age" goes from red for a new track, by
        green at 15 frames, to blue from 100. Three values are in the picture's channel order.
    channels, value_range
        As for `detect_corners`.

    Returns
    -------
    ndarray, uint8 (H, W, 3)
        A new picture: RGB for a PIL image or with ``channels="rgb"``, and otherwise BGR.

    Examples
    --------
    >>> recent = collections.deque(maxlen=20)
    >>> for frame in read_video(sample_video()):
    ...     recent.append(klt.update(frame))
    ...     picture = draw_tracks(frame, recent, color="age")
    >>> picture = draw_tracks(frames[30], follow_points(frames, queries), index=30)
    """
    canvas = Canvas.from_image("frame", frame, channels, value_range)
    if isinstance(tracks, Paths):
        draw_paths(canvas, *recent_part(tracks, index, trail), np.arange(len(tracks)), color)
        return canvas.pixels
    if index is not None or trail is not None:
        raise TypeError(
            "index and trail are for a result of follow_points; for other tracks, pass the frames "
            "that the trails cover, such as history[20:31]"
        )
    backwards = latest_first(tracks)
    if (latest := next(backwards, None)) is None:
        return canvas.pixels
    if isinstance(color, str) and color in ("id", "age"):
        paint = by_number(canvas, latest.ids) if color == "id" else by_age(canvas, latest.ages)
    else:
        paint = one_colour(color, len(latest.ids), "'id', 'age'")
    canvas.lines(trails(latest, backwards), paint)
    _draw_ends(canvas, latest.points, getattr(latest, "visible", True), paint)
    return canvas.pixels


def draw_paths(
    canvas: Canvas,
    points: NDArray[np.float32],  # (N, frames, 2), back in time
    visible: NDArray[np.bool_],
    ids: NDArray[Any],
    color: Any = "id",
    labels: Sequence[str] = (),
) -> None:
    by_id = isinstance(color, str) and color == "id"
    paint = by_number(canvas, ids) if by_id else one_colour(color, len(ids), "'id'")
    steps = np.stack([points[:, :-1], points[:, 1:]], axis=2)
    seen = visible[:, :-1] & visible[:, 1:]
    canvas.lines(steps[~seen], Paint([_HIDDEN], np.zeros((~seen).sum(), int)))
    canvas.lines(steps[seen], paint._replace(choices=paint.choices[seen.nonzero()[0]]))
    if labels:
        height, width = canvas.pixels.shape[:2]
        inside = np.all((points[:, 0] >= -1) & (points[:, 0] <= (width, height)), axis=1)
        canvas.labels(
            np.where(inside[:, None], points[:, 0] + _LABEL_OFFSET, np.nan), labels, paint
        )
    _draw_ends(canvas, points[:, 0], visible[:, 0], paint)


def _draw_ends(canvas: Canvas, points: NDArray[Any], visible: Any, paint: Paint) -> None:
    seen = np.broadcast_to(visible, len(points))
    canvas.rings(points[~seen], paint._replace(choices=paint.choices[~seen]))
    canvas.dots(points[seen], paint._replace(choices=paint.choices[seen]))


def draw_keypoints(
    image: Any,
    keypoints: Any,
    *,
    color: tuple[int, int, int] | None = None,
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
) -> NDArray[np.uint8]:
    """Draw each point as a dot, with a circle for its size and a radius for its angle.

    Parameters
    ----------
    image : image
        Any image that `detect_corners` takes. It is not changed.
    keypoints : result, array (N, 2) or (N, 1, 2), or list of cv2.KeyPoint
        ORB's `Keypoints` and cv2's have sizes and angles; pass ``keypoints.points`` for dots alone.
        Points that are NaN, were lost by a `Flow` or are not `valid` are left out.
    color : three values from 0 to 255, optional
        In the picture's channel order. By default, the colour changes from row to row.
    channels, value_range
        As for `detect_corners`.

    Returns
    -------
    ndarray, uint8 (H, W, 3)
        A new picture: RGB for a PIL image or with ``channels="rgb"``, and otherwise BGR.

    Examples
    --------
    >>> cv2.imwrite("orb.png", draw_keypoints(image, detect_orb(image, 100)))
    """
    canvas = Canvas.from_image("image", image, channels, value_range)
    points = host_points("keypoints", keypoints)
    if color is None:
        paint = by_number(canvas, np.arange(len(points)))
    else:
        paint = one_colour(color, len(points), "None")
    if (patches := _sizes_and_angles(keypoints)) is not None:
        radii, degrees = patches[:, 0] / 2, patches[:, 1]
        angles = np.radians(np.where(degrees >= 0, degrees, np.nan))  # cv2's -1 means none
        with np.errstate(invalid="ignore"):
            ends = points + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        canvas.circles(points, radii, paint)
        canvas.lines(np.stack([points, ends], axis=1), paint)
    canvas.dots(points, paint)
    return canvas.pixels


def draw_matches(
    first: Any,
    second: Any,
    matches: Any,
    inliers: Any = None,
    *,
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
) -> NDArray[np.uint8]:
    """Put two images side by side, and join each pair of matched points with a line.

    Parameters
    ----------
    first, second : image
        The query's image and the train's, of any sizes and any kind that `detect_corners` takes.
    matches : Matches, or a pair of point sets
        A pair has N points of `first` and their N points of `second`, in any form that
        `draw_keypoints` takes, such as ``(corners, flow)``. Lost and NaN points are left out.
    inliers : Motion, or array (N,) or (N, 1), optional
        Inliers, which are not zero, are green and lie over the others, which are red. Without
        it, the colour changes from row to row.
    channels, value_range
        As for `detect_corners`.

    Returns
    -------
    ndarray, uint8 (max(H1, H2), W1 + W2, 3)
        A new picture: RGB if `first` is a PIL image or with ``channels="rgb"``, and otherwise BGR.

    Examples
    --------
    >>> matches = match_descriptors(detect_orb(first), detect_orb(second), ratio=0.8)
    >>> picture = draw_matches(first, second, matches, estimate_motion(matches))
    """
    left = Canvas.from_image("first", first, channels, value_range)
    canvas = left.beside(Canvas.from_image("second", second, channels, value_range))
    paths = _matched_points(matches)
    paths[:, 1, 0] += left.pixels.shape[1]
    paths[~drawable(paths).all(axis=1)] = np.nan
    if inliers is None:
        paint = by_number(canvas, np.arange(len(paths)))
    else:
        paint = by_inlier(canvas, inliers, len(paths))
    canvas.lines(paths, paint)
    canvas.dots(paths.reshape(-1, 2), paint._replace(choices=paint.choices.repeat(2)))
    return canvas.pixels


def draw_boxes(
    frame: Any,
    boxes: Any,
    *,
    color: tuple[int, int, int] | None = None,
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
) -> NDArray[np.uint8]:
    """Draw the outline of each box, with its id if it has one.

    Parameters
    ----------
    frame : image
        Any image that `detect_corners` takes. It is not changed.
    boxes : Boxes, or array (N, 4) of x1, y1, x2, y2
        Boxes that are lost or NaN are left out.
    color : three values from 0 to 255, optional
        In the picture's channel order. By default, each id or row has a colour that it keeps.
    channels, value_range
        As for `detect_corners`.

    Returns
    -------
    ndarray, uint8 (H, W, 3)
        A new picture: RGB for a PIL image or with ``channels="rgb"``, and otherwise BGR.

    Examples
    --------
    >>> picture = draw_boxes(frame, box_tracker.update(frame))
    """
    canvas = Canvas.from_image("frame", frame, channels, value_range)
    rows = host_rows(box_rows(boxes))
    numbers = boxes.ids if isinstance(boxes, Boxes) else np.arange(len(rows))
    paint = by_number(canvas, numbers) if color is None else one_colour(color, len(rows), "None")
    canvas.lines(rows[:, [[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]], paint)
    if isinstance(boxes, Boxes):
        canvas.labels(rows[:, :2], map(str, numbers), paint)
    return canvas.pixels


def _sizes_and_angles(keypoints: Any) -> NDArray[Any] | None:
    if isinstance(keypoints, Keypoints) and keypoints._has("sizes"):
        return np.column_stack([keypoints.sizes, keypoints.angles])
    listed = isinstance(keypoints, (list, tuple, np.ndarray)) and len(keypoints)
    if listed and hasattr(keypoints[0], "angle"):
        return np.array([(keypoint.size, keypoint.angle) for keypoint in keypoints])
    return None


def _matched_points(matches: Any) -> NDArray[np.float32]:
    """Return a new (N, 2, 2) array: each match's point in the first image and in the second."""
    if isinstance(matches, Matches):
        if not (matches._has("query_points") and matches._has("train_points")):
            raise ValueError(
                "matches are of bare descriptors, which hold no points; match keypoints instead, "
                "or give match_descriptors query_points and train_points"
            )
        matches = matches.query_points, matches.train_points
    if not isinstance(matches, (tuple, list)) or len(matches) != 2:
        raise TypeError(
            "matches must be a result of match_descriptors, or a pair (points in first, "
            f"points in second), not {type(matches).__name__}"
        )
    starts, ends = (host_points(f"matches[{side}]", matches[side]) for side in (0, 1))
    if len(starts) != len(ends):
        raise ValueError(f"matches[0] has {len(starts)} points but matches[1] has {len(ends)}")
    return np.stack([starts, ends], axis=1)
