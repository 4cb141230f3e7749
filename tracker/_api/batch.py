"""Track corners through the videos of many cameras at once."""

import functools
import threading
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tracker._api import backends
from tracker._api.copying import Copyable, remembering
from tracker._api.rehearsal import rehearse
from tracker._api.track_edits import TrackEditor
from tracker._api.tracker import FeatureTracker
from tracker._contract import checks
from tracker._contract.batch import Batch, BatchEngine, Views
from tracker._contract.inputs import Image
from tracker._contract.tracker import Edit, Prediction, TrackState
from tracker._inputs.batch import is_array, read_each, read_masks, read_views
from tracker._inputs.calibration import read_calibrations
from tracker._inputs.images import (
    describe_size,
    example_frames,
    read_image,
    read_mask_image,
    size_changed,
)
from tracker._inputs.predictions import read_prediction
from tracker._results.batch import BatchTracks
from tracker._results.plurals import plural
from tracker._runtime.interop import as_array
from tracker._runtime.table import DeviceTable

MAX_CAMERAS = 1024


class BatchTracker(Copyable):
    """Track many cameras of one frame size, in one launch for all of them.

    Each camera has its own tracks and ids, and its results are those of a `FeatureTracker` that is
    given the same calls, byte for byte. Any thread may call; calls are serialised.

    Parameters
    ----------
    cameras : int, 1 to 1,024
    max_features : int, 1 to 100,000
        For each camera.
    camera, right_camera, right_rotation : optional
        As for `FeatureTracker`, or a list with one for each camera.
    **options
        The other options of `FeatureTracker`, which every camera shares.

    Examples
    --------
    >>> rig = BatchTracker(2, max_features=300)
    >>> for frames in zip(read_video("front.mp4"), read_video("rear.mp4")):
    ...     front, rear = rig.update(frames)
    """

    @remembering
    def __init__(
        self,
        cameras: int,
        max_features: int = 1000,
        *,
        camera: Any = None,
        right_camera: Any = None,
        right_rotation: Any = None,
        **options: Any,
    ) -> None:
        self._cameras = checks.integer("cameras", cameras, 1, MAX_CAMERAS)
        lone = FeatureTracker(max_features, **options)  # which checks them
        self._capacity, self._backend = lone._capacity, lone.backend
        self._channels, self._value_range = lone._channels, lone._value_range
        self._settings = lone._settings
        self._calibrations = read_calibrations(camera, right_camera, right_rotation, self._cameras)
        applied = {each: each.applied(lone._settings) for each in set(self._calibrations)}
        settings = [applied[each] for each in self._calibrations]
        self._create_engine = functools.partial(lone._run.create_batch_engine, settings)
        self._lock = threading.Lock()
        self._size: tuple[int, int] | None = None
        self._start(self._create_engine(), is_reset=False)

    @property
    def cameras(self) -> int:
        """How many there are."""
        return self._cameras

    @property
    def backend(self) -> str:
        """Where this tracker runs: "cuda" or "cpu"."""
        return self._backend

    def __repr__(self) -> str:
        tracks = f"up to {plural(self._capacity, 'track')} each"
        return f"<BatchTracker: {plural(self._cameras, 'camera')}, {tracks}, on {self._backend}>"

    def update(
        self,
        frames: Any,
        *,
        mask: Any = None,
        predicted: Any = None,
        right: Any = None,
        refill: bool = True,
        stream: Any = None,
    ) -> BatchTracks:
        """Track every camera into its next frame. On the GPU this queues the work and returns.

        A call that raises has moved no camera.

        Parameters
        ----------
        frames : array (cameras, H, W) or (cameras, H, W, 3 or 4), or a list of frames
            In a list, None skips a camera, which goes on from its last frame later. One stack from
            `pinned_empty`, or on the GPU, is the quickest.
        mask : array (H, W), a stack or a list, optional
            As for `FeatureTracker.update`: one for all, or one for each camera, or None.
        predicted : a stack, a list or BatchTracks, optional
            Likewise for each camera: points for all that have any, or homographies for all.
        right : a stack or a list, optional
            Likewise. Nothing is found in a view that is None.
        refill, stream : optional
            As for `FeatureTracker.update`, for every camera.
        """
        if stream is not None:
            backends.choose(self._backend, None, stream)  # which checks it
        batch = self._read(frames, mask, predicted, right, refill)
        with self._lock:
            size = batch.frames.size or self._size
            if size != self._size and size and self._size and self._has_started():
                raise size_changed(size, self._size)
            if size != self._size:
                self._check_calibrations(size)
            if batch.predicted:
                lined_up = read_each("predicted", batch.predicted, self._cameras, self._lined_up)
                batch = batch._replace(predicted=lined_up if any(lined_up) else None)
            output = self._engine.update(batch, stream)
            self._size = size
            for camera in [camera for camera in self._edited if batch.present[camera]]:
                self._editors[camera].reported()
                self._edited.remove(camera)
        return BatchTracks(output.cameras, self._capacity, batch.present, output.stacked)

    def warm_up(
        self,
        frames: Any,
        *,
        mask: Any = None,
        predicted: Any = None,
        right: Any = None,
        refill: bool = True,
    ) -> None:
        """Compile, allocate and build now, as `FeatureTracker.warm_up` does.

        Parameters
        ----------
        frames : (width, height), or an example of the frames
            A size stands for uint8 frames on the host.
        mask, predicted, right : optional
            Examples, if calls will have them; `right` may be True. It warms up for a call with all
            of these, and for one with none.
        refill : bool
            False if some calls will have that.
        """
        if isinstance(frames, (tuple, list)) and all(np.isscalar(side) for side in frames):
            frames = [example_frames(frames, self._channels)[0]] * self._cameras
        view = None if isinstance(right, bool) else right
        batch = self._read(frames, mask, predicted, view, refill)
        self._check_calibrations(batch.frames.size)
        if right is True:
            batch = batch._replace(right=batch.frames._replace(name="right"))
        kinds = batch, batch._replace(masks=None, predicted=None, right=None)
        batches = [kind._replace(refill=each) for kind in kinds for each in {batch.refill, True}]
        with self._lock:
            engine = self._engine.twin() if self._has_started() else self._engine

            def update(call: Batch) -> BatchTracks:
                output = engine.update(call, None)
                return BatchTracks(output.cameras, self._capacity, call.present, output.stacked)

            cameras = [_OneCamera(engine, camera) for camera in range(self._cameras)]
            rehearse(cameras, update, batches, self._backend, self._settings)

    def add(self, camera: int, points: Any) -> NDArray[np.int64]:
        """Start tracks in one camera, and return their ids, as `FeatureTracker.add` does.

        Parameters
        ----------
        camera : int
        points : array (N, 2) or (N, 1, 2), or a result
        """
        with self._lock:
            return self._editor(camera).add(points)

    def drop(self, camera: int, ids: Any) -> None:
        """End tracks of one camera, as `FeatureTracker.drop` does.

        Parameters
        ----------
        camera : int
        ids : integers, Tracks or a mask
        """
        with self._lock:
            self._editor(camera).drop(ids)

    def reset(self, camera: int | None = None) -> None:
        """Forget one camera's tracks, or every camera's and the frame size. Ids are not reused.

        Parameters
        ----------
        camera : int, optional
        """
        with self._lock:
            if camera is not None:
                self._editor(camera).clear()
                return
            engine = self._create_engine()  # so that Ctrl-C resets every camera or none
            for each in range(self._cameras):
                engine.set_state(TrackState.empty(self._engine.get_state(each).next_id), each)
            self._start(engine, is_reset=True)

    def _start(self, engine: BatchEngine, is_reset: bool) -> None:
        cameras = range(self._cameras)
        editors = [
            TrackEditor(_OneCamera(engine, i), self._capacity, self._settings.detects, is_reset)
            for i in cameras
        ]
        edited = set(cameras if is_reset else ())  # since their latest frames
        self._engine, self._editors, self._edited, self._size = engine, editors, edited, None

    def _editor(self, camera: int) -> TrackEditor:
        index = checks.integer("camera", camera, -self._cameras, self._cameras - 1)
        self._edited.add(index % self._cameras)
        return self._editors[index]

    def _is_blank(self) -> bool:
        with self._lock:
            states = map(self._engine.get_state, range(self._cameras))
            return not any(state.started or len(state.ids) for state in states)

    def _has_started(self) -> bool:
        return any(self._engine.get_state(camera).started for camera in range(self._cameras))

    def _check_calibrations(self, size: tuple[int, int] | None) -> None:
        """Those of skipped cameras too, since all share the size."""
        if size:
            given = self._calibrations
            read_each("camera", given, self._cameras, lambda _, each: each.check_size(size))

    def _lined_up(self, camera: int, prediction: Prediction) -> Prediction | None:
        return self._editors[camera].lined_up(prediction)

    def _read(self, frames: Any, mask: Any, predicted: Any, right: Any, refill: Any) -> Batch:
        cameras, backend = self._cameras, self._backend
        views = read_views("frames", frames, cameras, self._read_image, backend)
        present = [image is not None for image in views.images] or [True] * cameras
        masks = second = predictions = None
        if mask is not None:
            masks = _matching(read_masks(mask, cameras, self._read_mask, backend), views)
        if right is not None:
            second = _matching(
                read_views("right", right, cameras, self._read_image, backend), views
            )
        if predicted is not None:
            predictions = self._read_predictions(predicted, present)
        masks = masks if self._settings.detects else None
        return Batch(present, views, masks, second, predictions, checks.flag("refill", refill))

    def _read_image(self, name: str, image: Any) -> Image:
        return read_image(name, image, self._channels, self._value_range, self._backend)

    def _read_mask(self, name: str, mask: Any) -> Image:
        return read_mask_image(name, mask, self._backend)

    def _read_predictions(self, given: Any, present: list[bool]) -> list[Prediction | None] | None:
        def read(camera: int, item: Any) -> Prediction | None:
            return read_prediction(item, self._backend) if present[camera] else None

        if is_array(given) and as_array("predicted", given).shape == (3, 3):
            raise ValueError("predicted is one homography; give one for each camera")
        predictions = read_each("predicted", given, self._cameras, read)
        kinds = {prediction.is_homography for prediction in predictions if prediction}
        if len(kinds) > 1:
            raise ValueError("predicted mixes points and homographies; give one kind in each call")
        return predictions if kinds else None


class _OneCamera:
    """The `TrackStore` of one of an engine's cameras."""

    def __init__(self, engine: BatchEngine, camera: int) -> None:
        self._engine, self._camera = engine, camera

    def latest(self) -> TrackState | DeviceTable:
        return self._engine.latest(self._camera)

    def queue_edit(self, edit: Edit) -> None:
        cast(Any, self._engine).queue_edit(edit, self._camera)

    def count(self) -> int:
        return self._engine.count(self._camera)

    def get_state(self) -> TrackState:
        return self._engine.get_state(self._camera)

    def set_state(self, state: TrackState) -> None:
        self._engine.set_state(state, self._camera)


def _matching(views: Views | None, frames: Views) -> Views | None:
    """Check the size of what comes with the frames."""
    if views is None or views.size in (None, frames.size):
        return views
    if frames.size is None:
        return Views(views.name, None, frames.dtype, None, frames.images)
    assert views.size is not None
    raise ValueError(
        f"{views.name} is {describe_size(views.size)} but frames are {describe_size(frames.size)}; "
        "they must be of one size"
    )
