"""The steps from a video to a project, in their order."""

import itertools
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._api.progress import Progress
from tracker._colmap import diagnosis, mapping
from tracker._colmap.chain import Chain, View
from tracker._colmap.database import write_database
from tracker._colmap.folder import DATABASE, IMAGES, write_keyframes
from tracker._colmap.frames import Tracked, Tracking
from tracker._colmap.images import save_keyframe
from tracker._colmap.keyframes import by_parallax
from tracker._colmap.lenses import colmap_camera
from tracker._colmap.loops import Ties
from tracker._colmap.pairs import Pair, choose_pairs
from tracker._colmap.patches import Picture
from tracker._colmap.places import Places
from tracker._trackfile.atomic import blaming
from tracker._video.still import read_still

_AHEAD = 2  # keyframes that wait while the tracker goes on


class Project:
    """It is written in `scratch`, and an error in writing names `folder`."""

    def __init__(self, scratch: Path, folder: Path, tracking: Tracking, shown: bool | None) -> None:
        self._scratch, self._folder, self._tracking, self._shown = scratch, folder, tracking, shown
        self._optics, self._backend = tracking.optics, tracking.backend
        self._places = Places(self._backend)
        self._pairs: list[Pair] = []
        self.views: list[View] = []

    @property
    def names(self) -> list[str]:
        return [view.name for view in self.views]

    def follow(self, every: int | None) -> None:
        """Track the video and save its keyframes, while a second thread finds their landmarks."""
        chain = Chain(self._optics, self._backend)
        waiting: deque[tuple[Future[View], Tracked]] = deque()

        def collect(leaving: int) -> None:
            while len(waiting) > leaving:
                future, keyframe = waiting.popleft()
                self.views.append(future.result())
                self._places.offer(len(self.views) - 1, self.views[-1], keyframe.small)

        bar = Progress(self._tracking.expected, self._shown, "tracking")
        with bar, ThreadPoolExecutor(1) as thread:
            frames = self._tracking.frames(bar)
            if every is None:
                keyframes = by_parallax(frames, self._optics)
            else:
                keyframes = itertools.islice(frames, 0, None, every)
            for keyframe in keyframes:
                with blaming(self._folder):
                    name = save_keyframe(keyframe.frame, self._scratch / IMAGES)
                waiting.append((thread.submit(chain.view_of, keyframe, name), keyframe))
                collect(_AHEAD)
            collect(0)

    def match(self) -> None:
        """Close gaps and loops, and verify the pairs."""
        ties = Ties(self.views, self._picture, self._optics, self._backend)
        ties.bypass_weak_links()
        ties.close_loops(self._places.revisits())
        self._pairs = choose_pairs(self.views, ties.pairs, self._optics)

    def diagnose(self, every: int | None) -> list[int]:
        """Raise or warn if the footage is at fault. Return each view's shot."""
        census = self._tracking.census
        diagnosis.check_usable(census, every, self.views, self._pairs, self._optics)
        shots = diagnosis.shots_of(self.views, self._pairs)
        diagnosis.warn_of_faults(census, self.views, shots)
        return shots

    def write(self) -> None:
        with blaming(self._folder):
            write_keyframes(self._scratch, self.views)
        camera = colmap_camera(self._optics, self._scratch / IMAGES / self.names[0])
        self._write_database(camera, self._keypoints())

    def map(self, shots: list[int]) -> tuple[int, ...]:
        """Return the number of images in each model."""
        is_calibrated = self._optics.camera is not None
        models = mapping.run_mapper(self._scratch, shots, is_calibrated, self._shown)
        (lens,) = models[0].cameras.values()
        with blaming(self._folder):
            if mapping.needs_undistorting(lens):
                undistortion = mapping.Undistortion(lens)
                keypoints = [undistortion.points(points) for points in self._keypoints()]
                undistortion.replace_images([self._scratch / IMAGES / name for name in self.names])
                self._write_database(undistortion.pinhole, keypoints)
                for model in models:
                    undistortion.replace_camera(model, keypoints)
            mapping.write_models(self._scratch, models)
        diagnosis.warn_of_unplaced(self.views, models[0].reg_image_ids())
        return tuple(model.num_reg_images() for model in models)

    def _picture(self, view: View) -> Picture:
        return Picture(self._optics.shrunk(read_still(self._scratch / IMAGES / view.name)))

    def _keypoints(self) -> list[NDArray[np.float64]]:
        return [self._optics.for_colmap(view.points) for view in self.views]

    def _write_database(self, camera: Any, keypoints: list[NDArray[np.float64]]) -> None:
        (self._scratch / DATABASE).unlink(missing_ok=True)
        write_database(self._scratch / DATABASE, camera, self.names, keypoints, self._pairs)
