"""Follow chosen points through a whole clip."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracker._api import backends
from tracker._api.clip_frames import Clip, FrameReader, Frames, open_clip
from tracker._api.progress import Progress
from tracker._contract import checks
from tracker._contract.backend import Backend
from tracker._contract.inputs import Output
from tracker._contract.ranges import explicit_range
from tracker._inputs.images import CHANNEL_ORDERS
from tracker._inputs.queries import Queries, read_queries
from tracker._results.paths import Paths


def follow_points(
    frames: Any,
    queries: Any,
    *,
    progress: bool | None = None,
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
    device: Any = None,
    stream: Any = None,
    backend: str | None = None,
) -> Paths:
    """Follow points that you choose, each in any frame, to both ends of a clip.

    The clip is read forward from the earliest query, and then backward from the latest. On the GPU
    the call returns once the last frame's work is queued.

    Parameters
    ----------
    frames : sequence of images, array, video or iterator
        An array is (T, H, W), (T, H, W, C) or (T, C, H, W), on the host or the GPU. A video is
        anything that `read_video` takes, or what it returns, unread; then the clip is its slice.
        Of an iterator, a pipe or a live source, the frames up to the latest query are kept, in at
        most 2 GiB. All frames have one size, of at least 16 pixels a side, and one type.
    queries : array (N, 3) or (N, 2), on the host or the GPU, or a result
        Each row is frame, x, y, or x, y in frame 0. Frames count from the clip's first. There may
        be 65,536 rows, and 2**28 rows times frames. The call waits for queries on the GPU.
    progress : bool, optional
        Whether to show a bar on standard error. By default, only if that is a terminal.
    channels, value_range, device, stream, backend
        As for `detect_corners`. A video has its own order of channels.

    Returns
    -------
    Paths
        A row for each query, and a column for each of the T frames.

    Raises
    ------
    ValueError
        If a query is not finite, or lies outside the clip or the frame; if the clip is empty,
        damaged or endless, or its frames differ in size or type.
    OSError
        As for `read_video`.

    Examples
    --------
    >>> paths = follow_points("clip.mp4", [[0, 310, 120], [25, 96.5, 240]])
    >>> seen = paths.points[1, paths.visible[1]]
    """
    shown = None if progress is None else checks.flag("progress", progress)
    channels = checks.choice("channels", channels, CHANNEL_ORDERS)
    scaling = explicit_range(value_range)
    backend, run = backends.choose(backend, device, stream)
    chosen = read_queries(queries)
    with open_clip(frames, FrameReader(channels, scaling, backend)) as clip:
        return follow(clip, chosen, run, shown)


def follow(
    clip: Clip,
    queries: Queries,
    run: Backend,
    progress: bool | None,
    on_fault: Callable[[Exception], object] | None = None,
) -> Paths:
    """With `on_fault`, a frame that cannot be read ends the clip, if all queries come before it."""
    if not len(queries):
        return Paths(_no_paths(clip, queries), 0)
    _check_early(clip, queries)
    earliest, latest = queries.earliest, queries.latest
    with contextlib.ExitStack() as stack:
        frames = stack.enter_context(contextlib.closing(clip.forward(earliest, latest)))
        if (first := next(frames, None)) is None:
            queries.check_length(clip.count() or 0)
            raise ValueError("the clip changed while it was being read")
        queries.check_size(first.size)
        length = max(min(clip.expected or 0, queries.most_frames), earliest + 1)
        engine = run.create_path_engine(queries.rows.astype(np.float32), length)
        total = clip.expected and clip.expected - earliest + (latest and latest + 1)
        bar = stack.enter_context(Progress(total, progress))

        later = _until_a_fault(frames, latest - earliest, on_fault) if on_fault else frames
        for number, frame in enumerate(itertools.chain([first], later), earliest):
            queries.check_room(number + 1)
            engine.step(frame, number)
            bar.advance()
        queries.check_length(number + 1)

        engine.turn(number + 1)
        if latest:
            bar.expect(latest + 1)
            frames = stack.enter_context(contextlib.closing(clip.backward(latest)))
            for back, frame in enumerate(frames):
                engine.step(frame, latest - back)
                bar.advance()
        return Paths(engine.finish(), len(queries))


def _check_early(clip: Clip, queries: Queries) -> None:
    """Refuse before the work what the clip's length would refuse after it."""
    is_long = (clip.expected or 0) > queries.most_frames
    if clip.is_exact or is_long or not clip.may_have(queries.latest):
        length = clip.count()
        if length is not None:
            queries.check_length(length)


def _until_a_fault(frames: Frames, needed: int, on_fault: Callable[[Exception], object]) -> Frames:
    yield from itertools.islice(frames, needed)
    try:
        yield from frames
    except (OSError, ValueError) as fault:
        on_fault(fault)


def _no_paths(clip: Clip, queries: Queries) -> Output:
    length = clip.count()
    if length is None:
        length = sum(1 for _ in itertools.islice(clip.forward(0, 0), queries.most_frames + 1))
    queries.check_length(length)
    return {
        "points": np.empty((0, length, 2), np.float32),
        "visible": np.empty((0, length), bool),
        "confidences": np.empty((0, length), np.float32),
    }
