"""Track corners through a video."""

import itertools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._api import backends
from tracker._api.copying import Copyable, remembering
from tracker._api.rehearsal import rehearse
from tracker._api.track_edits import TrackEditor
from tracker._contract import checks
from tracker._contract.inputs import Image
from tracker._contract.motion import rejection_settings
from tracker._contract.ranges import explicit_range
from tracker._contract.robust import ROBUST_BLOCK_SIZE, robust_rules
from tracker._contract.settings import (
    CORNER_METHODS,
    MAX_DISTANCE,
    corner_settings,
    flow_settings,
    lowest_threshold,
    patch_settings,
)
from tracker._contract.tracker import MAX_TRACKS, Extras, Prediction, TrackerSettings
from tracker._inputs.calibration import read_calibration
from tracker._inputs.images import (
    CHANNEL_ORDERS,
    describe_size,
    example_frames,
    read_image,
    read_mask,
    size_changed,
)
from tracker._inputs.predictions import read_prediction
from tracker._results.plurals import plural
from tracker._results.tracks import Tracks
from tracker._runtime.arrays import Array

_ORB_PATCH = patch_settings(1.2, 31, 31)  # the defaults of describe_orb


class FeatureTracker(Copyable):
    """Follow corners from frame to frame under lasting ids, replacing those that are lost.

    In classic mode each `update` tracks every point by Lucas-Kanade and back again, as a program on
    cv2 would. Robust mode measures each point against a patch from when it began, so that it does
    not drift, and finds lost tracks again. Both drop a track that fails their checks, leaves the
    frame, or comes within half of `min_distance` of an older one; points from `add` are never
    crowded out. Then they refill with the strongest corners that are at least `min_distance` from
    every survivor. Any thread may call a tracker; calls are serialised.

    Parameters
    ----------
    max_features : int, 1 to 100,000
    mode : "classic" or "robust"
    detector : "shi-tomasi", "harris", "fast" or None
        With None it follows only the points given to `add`, and the options for corners, `grid`
        and a `mask` have no effect.
    min_distance, quality, block_size, harris_k
        As for `detect_corners` with the survivors' surroundings masked out, so `quality` is
        relative to the strongest response left. A distance below one pixel counts as one.
        `block_size` is 3 by default, and 5 in robust mode.
    fast_threshold : int, 0 to 255
        As `threshold` for `detect_fast`, if that is the detector. Its scores are the responses.
    grid : (columns, rows), optional
        As for `detect_corners`. A cell's live tracks count as turns taken, so the emptiest cells
        are refilled first.
    window, max_level, max_iterations, epsilon, min_eigenvalue
        As for `track_points`. Robust mode needs only a start from them, so it takes at most 15
        iterations, and an `epsilon` of at least 0.03.
    max_backward_error : float
        A point tracked back must land nearer than this many pixels to where it started. This
        and `min_correlation` apply to classic mode, and to stereo matches in both.
    min_correlation : float, -1 to 1
        A track's windows in the two frames must correlate this well, unless they differ by at most
        4 grey levels on average. This ends tracks at a cut; -1 turns it off.
    min_score : float, 0 to 1
        In robust mode, the least of `scores` at which a track lives on. Above 0.85, a track on
        a repeated pattern ends unless its copy is proven, and a point from `add` is lost once its
        template no longer fits.
    max_uncertainty : float
        In robust mode, the greatest estimated standard error of a position, in pixels. Raise it for
        more tracks, and lower it for better ones. On poor footage it gives way, up to twice; for
        points from `add` it is always twice, and applies only to their templates.
    max_missing : int, 0 to 1,000
        In robust mode, the frames for which a lost track is remembered. With 0, none returns.
    covariance : bool
        Adds the field `covariances`.
    camera : Camera, a matrix (3, 3) or a (matrix, distortion) pair, optional
        Adds the fields `undistorted` and `bearings`, and makes `reject` work on rays. A frame of
        another size than it is for raises `ValueError`.
    right_camera : optional
        Likewise for the view that `update` gets as `right`; it adds the field `right_bearings`.
        This and `right_rotation` need `camera`.
    right_rotation : array (3, 3) or a SciPy Rotation, optional
        From the left camera's axes to the right's, as `R` of ``cv2.stereoCalibrate``. With it the
        views may be canted, and their lenses unlike. `right_camera` is then `camera` by default.
    reject : "fundamental" or "homography", optional
        Fit this motion to each frame's tracks, and end its outliers before the refill. If there is
        no fit that can be trusted, none is ended. No track starts on an outlier for 10 frames.
        Adds the field `motion`.
    reject_threshold : float
        As `threshold` for `estimate_motion`. It is in pixels, with a `camera` too.
    describe : bool
        Adds the fields `descriptors` and `described`, as `describe_orb` gives them for `points`.
    channels, value_range, device, stream, backend
        As for `detect_corners`. A tracker stays on the GPU of its first frame until `reset`.

    Examples
    --------
    >>> klt = FeatureTracker(max_features=500)
    >>> for frame in read_video("clip.mp4"):
    ...     tracks = klt.update(frame)
    ...     motion = tracks.points - tracks.previous
    """

    @remembering
    def __init__(
        self,
        max_features: int = 1000,
        *,
        mode: str = "classic",
        detector: str | None = "shi-tomasi",
        min_distance: float = 10,
        quality: float = 0.01,
        block_size: int | None = None,
        harris_k: float = 0.04,
        fast_threshold: int = 20,
        grid: tuple[int, int] | None = None,
        window: int | tuple[int, int] = 21,
        max_level: int = 3,
        max_iterations: int = 30,
        epsilon: float = 0.01,
        min_eigenvalue: float = 1e-4,
        max_backward_error: float = 1.0,
        min_correlation: float = 0.5,
        min_score: float = 0.8,
        max_uncertainty: float = 0.14,
        max_missing: int = 100,
        covariance: bool = False,
        camera: Any = None,
        right_camera: Any = None,
        right_rotation: Any = None,
        reject: str | None = None,
        reject_threshold: float = 1.0,
        describe: bool = False,
        channels: str = "bgr",
        value_range: tuple[float, float] | None = None,
        device: Any = None,
        stream: Any = None,
        backend: str | None = None,
    ) -> None:
        self._capacity = checks.integer("max_features", max_features, 1, MAX_TRACKS)
        robust = checks.choice("mode", mode, ("classic", "robust")) == "robust"
        rules = robust_rules(min_score, max_uncertainty, max_missing)
        if block_size is None:
            block_size = ROBUST_BLOCK_SIZE if robust else 3
        corners = corner_settings(
            max_features, "shi-tomasi", quality, min_distance, block_size, harris_k, grid
        )
        fast_threshold = checks.integer("fast_threshold", fast_threshold, 0, 255)
        self._calibration = read_calibration(camera, right_camera, right_rotation)
        if detector is not None:
            methods = *CORNER_METHODS, "fast"
            corners = corners._replace(method=checks.choice("detector", detector, methods))
        settings = TrackerSettings(
            corners._replace(
                # With less than a pixel, each refill would start new tracks on the live ones.
                min_distance=max(corners.min_distance, 1.0),
                fast_threshold=lowest_threshold(fast_threshold, corners.grid),
            ),
            flow_settings(window, max_level, max_iterations, epsilon, min_eigenvalue),
            checks.number("max_backward_error", max_backward_error, 0, MAX_DISTANCE, open_low=True),
            checks.number("min_correlation", min_correlation, -1, 1),
            reject=rejection_settings(reject, reject_threshold),
            describe=_ORB_PATCH if checks.flag("describe", describe) else None,
            robust=rules if robust else None,
            detects=detector is not None,
            covariance=checks.flag("covariance", covariance),
        )
        self._settings = self._calibration.applied(settings)
        self._channels = checks.choice("channels", channels, CHANNEL_ORDERS)
        self._value_range = explicit_range(value_range)
        self._backend, self._run = backends.choose(backend, device, stream)
        self._engine = self._run.create_engine(self._settings)
        self._editor = TrackEditor(self._engine, self._capacity, self._settings.detects)
        self._lock = threading.Lock()
        self._size: tuple[int, int] | None = None

    @property
    def backend(self) -> str:
        """Where this tracker runs: "cuda" or "cpu"."""
        return self._backend

    def __repr__(self) -> str:
        return f"<FeatureTracker: up to {plural(self._capacity, 'track')} on {self._backend}>"

    def update(
        self,
        frame: Any,
        *,
        mask: Any = None,
        predicted: Any = None,
        right: Any = None,
        refill: bool = True,
        stream: Any = None,
    ) -> Tracks:
        """Track into the next frame. On the GPU this queues the work and returns.

        Parameters
        ----------
        frame : array (H, W) or (H, W, 3 or 4), on the host or the GPU
            Of the same size as the frames before it. It may be overwritten once this returns.
        mask : array (H, W), optional
            New tracks start only where it is not zero. Live tracks may move anywhere.
        predicted : array (N, 2) or a result; or array (3, 3) or a Motion, optional
            Where to start looking. Points have a row for each of the last result's, even after
            `add` or `drop`, and may be padded as its `gpu.points` is; a NaN row predicts nothing.
            A homography maps the previous frame's pixels to this one's.
        right : array, optional
            A second camera's view, of the same size as `frame`; the two need not be rectified.
            Adds the fields `right_points` and `right_found` to this frame's result.
        refill : bool
            With False, no track starts in this frame, which also saves the search for corners.
        stream : optional
            As for `detect_corners`, in place of the tracker's own. Each frame may have its own.
        """
        if refill is not True:
            refill = checks.flag("refill", refill)
        alone = mask is None and predicted is None and right is None and stream is None
        if alone:
            with self._lock:
                if (output := self._engine.update_again(frame, refill)) is not None:
                    if self._editor.edited:
                        self._editor.reported()
                    return Tracks(output, self._capacity)
        elif stream is not None:
            backends.choose(self._backend, None, stream)  # which checks it
        image = read_image("frame", frame, self._channels, self._value_range, self._backend)
        allowed = self._read_mask(mask, image)
        size, extras = image.size, None
        if predicted is not None or right is not None:
            extras = Extras(self._read_prediction(predicted), self._read_right(right, image))
        with self._lock:
            if size != self._size and self._size and self._engine.get_state().started:
                raise size_changed(size, self._size)
            if size != self._size:
                self._calibration.check_size(size)
            if extras and extras.predicted:
                extras = Extras(self._editor.lined_up(extras.predicted), extras.right)
                extras = extras if extras.predicted or extras.right else None
            output = self._engine.update(image, allowed, stream, extras, refill)
            self._size = size
            self._editor.reported()
            if alone:
                self._engine.remember(frame, image)
        return Tracks(output, self._capacity)

    def warm_up(
        self,
        frame: Any,
        *,
        mask: Any = None,
        predicted: Any = None,
        right: Any = None,
        refill: bool = True,
    ) -> None:
        """Compile, allocate and build now, so that the first frames are as quick as the rest.

        Tracks and ids are unchanged. Once there has been a frame, it works on a second tracker,
        which needs as much memory again for the moment, and only the compiling is of use.

        Parameters
        ----------
        frame : (width, height), or an example frame
            A size stands for uint8 frames on the host. For frames on the GPU give an example: they
            have their own graphs, and with another type or a `value_range` their own kernels.
        mask : array (H, W), optional
            An example, if some frames will have a mask.
        predicted : optional
            An example, if some frames will have one. Points may have any number of rows.
        right : array, or True, optional
            An example, if some frames will have a right image. True stands for one like `frame`.
        refill : bool
            False if some frames will have that.
        """
        channels, backend = self._channels, self._backend
        images = [
            read_image("frame", example, channels, self._value_range, backend)
            for example in example_frames(frame, channels)
        ]
        self._calibration.check_size(images[0].size)
        refills = {checks.flag("refill", refill), True}
        masks = [None] if mask is None else [None, self._read_mask(mask, images[0])]
        prediction = self._read_prediction(predicted)
        view = None if isinstance(right, bool) else self._read_right(right, images[0])
        calls = []
        for image, allowed, refills_it in itertools.product(images, masks, refills):
            second = image._replace(name="right") if right is True else view
            for pair in itertools.product(_and_none(prediction), _and_none(second)):
                calls.append(
                    (image, allowed, None, Extras(*pair) if any(pair) else None, refills_it)
                )
        with self._lock:
            engine = self._engine.twin() if self._engine.get_state().started else self._engine

            def update(call: tuple[Any, ...]) -> Tracks:
                return Tracks(engine.update(*call), self._capacity)

            rehearse([engine], update, calls, backend, self._settings)

    def add(self, points: Any) -> NDArray[np.int64]:
        """Start tracks at points of the latest frame, or of the first if there was none yet.

        They outrank detected tracks for life. A detected track that comes too near one ends, and
        they may coincide with each other. A full tracker gives up its detected tracks for them,
        the youngest first; only then earlier points of yours, and last those added since the latest
        frame. Each `update` checks them like any other track. The new ids follow the latest
        frame's, so with a detector this waits for that frame; and for `points` that are on the GPU.

        Parameters
        ----------
        points : array (N, 2) or (N, 1, 2), or a result

        Returns
        -------
        int64 (N,)
            The new ids; -1 for a point that a result has as lost or invalid.
        """
        with self._lock:
            return self._editor.add(points)

    def drop(self, ids: Any) -> None:
        """End the tracks with these ids; ids that are not live or remembered are ignored.

        The next `update` reports the live ones in `lost_ids` and refills. None of them will return,
        and for 10 frames no track starts on one, unless this ends every track. On the GPU this
        queues the work and returns.

        Parameters
        ----------
        ids : integers, Tracks or a mask
            Integers are a list, a set, or an array on the host or the GPU. A mask is a bool array
            with a row for each of the last result's, even after `add` or `drop`, and may be padded
            as that result's `gpu.ids` is.
        """
        with self._lock:
            self._editor.drop(ids)

    def reset(self) -> None:
        """Forget every track and the frame size. Later ids still differ from all earlier ones."""
        with self._lock:
            self._editor.clear()
            self._engine.forget_frame()
            self._size = None

    def _is_blank(self) -> bool:
        with self._lock:
            state = self._engine.get_state()
        return not (state.started or len(state.ids))

    def _read_mask(self, mask: Any, frame: Image) -> Array | None:
        allowed = read_mask(mask, frame, self._backend)
        return allowed if self._settings.detects else None

    def _read_prediction(self, predicted: Any) -> Prediction | None:
        return None if predicted is None else read_prediction(predicted, self._backend)

    def _read_right(self, right: Any, left: Image) -> Image | None:
        if right is None:
            return None
        image = read_image("right", right, self._channels, self._value_range, self._backend)
        if image.size != left.size:
            raise ValueError(
                f"right is {describe_size(image.size)} but frame is {describe_size(left.size)}; "
                "the two views must be of one size"
            )
        return image


def _and_none(example: Any) -> list[Any]:
    return [None] if example is None else [example, None]
