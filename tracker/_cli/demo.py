"""``feature-tracker demo``: film a photograph with a virtual camera, and track the film."""

import argparse
import contextlib
import math
import time
from collections import deque
from importlib import resources
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._api.backends import gpu_description
from tracker._api.tracker import FeatureTracker
from tracker._cli.options import add_backend, add_mode, check_output, check_replaceable
from tracker._cli.overlay import OVERLAY_SUFFIXES, is_overlay, write_overlay
from tracker._cli.process import say
from tracker._draw.drawing import draw_tracks
from tracker._results.tracks import Tracks
from tracker._trackfile.atomic import blaming, replacing

SUMMARY = "Track a built-in scene whose motion is known, and save a picture of the tracks."

_SIZE = (720, 480)
_FRAMES = 60
_FPS = 20
_MAX_FEATURES = 300
_TRAIL_FRAMES = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="demo-tracks.png",
        metavar="FILE",
        help="the picture, .png or .jpg (default: %(default)s)",
    )
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="also save the film, as track does"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a file of another kind")
    add_mode(parser)
    add_backend(parser)


def run(args: argparse.Namespace) -> int:
    check_output(args.output, (".png", ".jpg", ".jpeg"))
    if args.video:
        check_output(args.video, OVERLAY_SUFFIXES)
    if not args.overwrite:
        check_replaceable(args.output, "a picture", _is_our_picture)
        check_replaceable(args.video, "an overlay", is_overlay)
    klt = FeatureTracker(_MAX_FEATURES, mode=args.mode, backend=args.backend)
    photograph = _photograph()
    recent: deque[Tracks] = deque(maxlen=_TRAIL_FRAMES)
    seconds, errors = [], []
    with write_overlay(args.video, _SIZE, _FPS) if args.video else contextlib.nullcontext() as draw:
        for index in range(_FRAMES):
            frame = _frame(index, photograph)
            started = time.perf_counter()
            tracks = klt.update(frame)
            points = tracks.points
            seconds.append(time.perf_counter() - started)

            step = _view(index, photograph) @ np.linalg.inv(_view(index - 1, photograph))
            truth = tracks.previous @ step[:2, :2].T + step[:2, 2]
            tracked = tracks.ages > 0
            if args.mode == "robust":
                tracked &= ~tracks.returned  # their `previous` is an estimate
            errors.append(np.linalg.norm(points - truth, axis=1)[tracked])
            recent.append(tracks)
            if draw is not None:
                draw(frame, tracks, None)

    _, encoded = cv2.imencode(args.output.suffix, draw_tracks(frame, recent))
    with blaming(args.output), replacing(args.output) as partial:
        partial.write_bytes(encoded.tobytes())

    median, worst = np.percentile(np.concatenate(errors), (50, 95))
    device = f" ({gpu_description()})" if klt.backend == "cuda" else ""
    say(f"Back end  {klt.backend}{device}")
    say(f"Mode      {args.mode}")
    say(f"Video     {_FRAMES} frames of {_SIZE[0]}x{_SIZE[1]}: a photograph, filmed on the move")
    say(
        f"Tracks    {len(tracks)} in the last frame, median age {np.median(tracks.ages):.0f} frames"
    )
    say(f"Time      {1000 * np.median(seconds):.2f} ms a frame (median)")
    say(
        f"Error     {median:.3f} px a frame from the true motion (median; 95% under {worst:.3f} px)"
    )
    say(f"Picture   {args.output}")
    return 0


def _is_our_picture(path: Path) -> bool:
    """Whether it shows the last frame, but for some trails."""
    last = _frame(_FRAMES - 1, _photograph())
    if path.stat().st_size > 2 * last.nbytes:
        return False
    found = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    if found is None or found.shape != last.shape:
        return False
    return bool(np.median(cv2.absdiff(found, last)) < 4)


def _frame(index: int, photograph: NDArray[Any]) -> NDArray[Any]:
    return cv2.warpAffine(photograph, _view(index, photograph)[:2], _SIZE, flags=cv2.INTER_CUBIC)


def _photograph() -> NDArray[Any]:
    data = (resources.files("tracker") / "_data" / "coffee.jpg").read_bytes()
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))


def _view(index: int, photograph: NDArray[Any]) -> NDArray[np.float64]:
    """Return the 3x3 map from the photograph to a frame: a circling pan, a roll and a zoom."""
    phase = 2 * math.pi * index / _FRAMES
    height, width = photograph.shape[:2]
    # These amplitudes keep the whole frame inside the photograph.
    centre = (width / 2 + 24 * math.cos(phase), height / 2 + 14 * math.sin(phase))
    roll_degrees = 4 * math.sin(phase)
    zoom = 1.5 + 0.04 * math.cos(phase)
    view = np.eye(3)
    view[:2] = cv2.getRotationMatrix2D(centre, roll_degrees, zoom)
    view[:2, 2] += np.divide(_SIZE, 2) - centre
    return view
