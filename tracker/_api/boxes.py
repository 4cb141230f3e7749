"""Carry a detector's boxes through a video."""

import threading
from typing import Any

from tracker._api import backends
from tracker._api.copying import Copyable, remembering
from tracker._contract import checks
from tracker._contract.boxes import MAX_BOXES, MAX_DELAY, BoxSettings, Detections
from tracker._contract.ranges import explicit_range
from tracker._inputs.boxes import box_rows, read_ids
from tracker._inputs.images import CHANNEL_ORDERS, example_frames, read_image, size_changed
from tracker._inputs.points import host_rows
from tracker._results.boxes import Boxes
from tracker._results.plurals import plural
from tracker._runtime.arrays import DeviceArray


class BoxTracker(Copyable):
    """Carry a detector's boxes through the frames between its detections, under lasting ids.

    While an object is rigid, `update` moves and scales its box as most of 64 corners agree. Once it
    bends, turns or blurs, its colours and layout place the box, and each side moves by itself. Any
    thread may call a tracker; calls are serialised.

    Parameters
    ----------
    max_boxes : int, 1 to 1,024
    min_confidence : float, above 0 and at most 1
        A box is lost once its confidence falls below this. With less than the default, a box that
        becomes hidden may follow what hides it.
    min_iou : float, above 0 and at most 1
        A detection takes the id of a box only if their intersection over union reaches this.
    max_missed : int, 0 or more
        An id survives so many sets of detections in a row that miss its object. Its box is carried
        on meanwhile in `Boxes.missed`, so a result's rows stay those of your detections.
    max_delay : int, 0 to 64
        The greatest `delay` that `update` takes. The tracker keeps so many more frames.
    channels, value_range, device, stream, backend
        As for `detect_corners`. A tracker stays on the GPU of its first frame until `reset`.

    Examples
    --------
    >>> box_tracker = BoxTracker()
    >>> for index, frame in enumerate(read_video("clip.mp4")):
    ...     found = box_tracker.update(frame, detect(frame) if index % 10 == 0 else None)
    ...     print(found.ids[~found.lost], found.boxes[~found.lost])
    """

    @remembering
    def __init__(
        self,
        max_boxes: int = 100,
        *,
        min_confidence: float = 0.1,
        min_iou: float = 0.3,
        max_missed: int = 0,
        max_delay: int = 0,
        channels: str = "bgr",
        value_range: tuple[float, float] | None = None,
        device: Any = None,
        stream: Any = None,
        backend: str | None = None,
    ) -> None:
        self._capacity = checks.integer("max_boxes", max_boxes, 1, MAX_BOXES)
        self._max_delay = checks.integer("max_delay", max_delay, 0, MAX_DELAY)
        settings = BoxSettings(
            self._capacity,
            checks.number("min_confidence", min_confidence, 0, 1, open_low=True),
            checks.number("min_iou", min_iou, 0, 1, open_low=True),
            checks.integer("max_missed", max_missed, 0, 2**31 - 1),
            self._max_delay,
        )
        self._channels = checks.choice("channels", channels, CHANNEL_ORDERS)
        self._value_range = explicit_range(value_range)
        self._backend, run = backends.choose(backend, device, stream)
        self._engine = run.create_box_engine(settings)
        self._lock = threading.Lock()
        self._size: tuple[int, int] | None = None

    @property
    def backend(self) -> str:
        """Where this tracker runs: "cuda" or "cpu"."""
        return self._backend

    def __repr__(self) -> str:
        return f"<BoxTracker: up to {plural(self._capacity, 'box', 'es')} on {self._backend}>"

    def update(
        self, frame: Any, boxes: Any = None, *, ids: Any = None, delay: int = 0, stream: Any = None
    ) -> Boxes:
        """Carry the boxes into the next frame. On the GPU this queues the work and returns.

        Parameters
        ----------
        frame : array (H, W) or (H, W, 3 or 4), on the host or the GPU
            Of the same size as the frames before it. It may be overwritten once this returns.
        boxes : array (N, 4) on the host or the GPU, or `supervision.Detections`, optional
            Detections, as x1, y1, x2, y2 in pixels. They replace all the tracker's boxes, so an
            empty list misses them all. Each takes the id of the box that it overlaps most, or else
            a new one; a lost box gives its id only to one that looks like its object. One that is
            empty, not finite, outside the frame or with nothing to follow is lost at once.
        ids : distinct integers (N,), from 0 to 2**62, optional
            Your own ids for `boxes`. If they are on the GPU, the call waits to check them.
        delay : int, 0 to `max_delay`
            `boxes` are from the frame so many calls before this one, which must be later than that
            of the last detections. The tracker goes back to it and carries them here, so the result
            is what it would be had they come in time.
        stream : optional
            As for `detect_corners`, in place of the tracker's own. Each frame may have its own.
        """
        if stream is not None:
            backends.choose(self._backend, None, stream)  # which checks it
        image = read_image("frame", frame, self._channels, self._value_range, self._backend)
        detections = self._read_detections(boxes, ids)
        delay = self._read_delay(delay, detections)
        size = image.size
        with self._lock:
            if delay and delay > (frames := self._engine.open_frames()):
                raise ValueError(
                    f"delay is {delay}, but can be at most {frames}: detections must be from a "
                    "frame that the tracker has had, and a later one than the last detections"
                )
            if size != self._size and self._size and self._engine.has_started():
                raise size_changed(size, self._size)
            self._size = size
            output = self._engine.update(image, detections, delay, stream)
        return Boxes(output, self._capacity)

    def warm_up(self, frame: Any) -> None:
        """Compile, allocate and build now, so that the first frames are as quick as the rest.

        Boxes and ids are unchanged. Once there has been a frame, it works on a second tracker,
        which needs as much memory again for the moment, and only the compiling is of use.

        Parameters
        ----------
        frame : (width, height), or an example frame
            As for `FeatureTracker.warm_up`.
        """
        images = [
            read_image("frame", example, self._channels, self._value_range, self._backend)
            for example in example_frames(frame, self._channels)
        ]
        with self._lock:
            self._engine.warm_up(images)

    def reset(self) -> None:
        """Forget every box and the frame size. New ids still differ from all earlier ones."""
        with self._lock:
            self._engine.reset()

    def _is_blank(self) -> bool:
        with self._lock:
            return not self._engine.has_started()

    def _read_delay(self, given: Any, detections: Detections | None) -> int:
        delay = checks.integer("delay", given, 0, 2**31 - 1)
        if delay and detections is None:
            raise ValueError("delay was given without the boxes that are late")
        if delay > self._max_delay:
            raise ValueError(f"delay is {delay}, but the tracker's max_delay is {self._max_delay}")
        return delay

    def _read_detections(self, boxes: Any, ids: Any) -> Detections | None:
        if boxes is None:
            if ids is not None:
                raise ValueError("ids were given without the boxes that they name")
            return None
        rows = box_rows(boxes)
        count = rows.shape[0]
        if count > self._capacity:
            raise ValueError(f"boxes has {count:,} rows, but max_boxes is {self._capacity:,}")
        if self._backend == "cpu" or not isinstance(rows, DeviceArray):
            rows = host_rows(rows)
        return Detections(rows, None if ids is None else read_ids(ids, count))
