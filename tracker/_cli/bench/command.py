"""``feature-tracker bench``: time the library beside CPU OpenCV, on this machine."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2

from tracker._api.backends import choose, cuda_problem
from tracker._cli.bench import machine
from tracker._cli.bench.calls import CALLS, Call
from tracker._cli.bench.dense import METHODS, dense
from tracker._cli.bench.scene import GPU_PLACES, PLACES, Scene, read_scene
from tracker._cli.bench.timing import run_trial
from tracker._cli.bench.tracking import Tracking
from tracker._cli.options import add_backend
from tracker._cli.patterns import one_input
from tracker._cli.process import say
from tracker._opencv import opencv_threads
from tracker._results.plurals import plural
from tracker._video.addresses import without_secrets
from tracker._video.sample import sample_video

SUMMARY = "Time the library beside CPU OpenCV, and check that their results agree."

_FRAMES = 30
_MAX_FEATURES = 10_000  # matching's time on cv2 grows with the square
_MAX_SECONDS = 3600
_LINE = "  {:<20}{:>11}{:>11}{:>8}{:>10}  {}"
_PACED = "Tracker frame, 30 a second; cv2 gets BGR"
_DENSE = "DIS, medium", "DIS, fast", "Farneback"

_Work = Call | Tracking
_Row = tuple[str, _Work, str]  # a label, the work and its place


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "video",
        nargs="?",
        type=one_input,
        metavar="VIDEO",
        help="video file or folder of images (default: the built-in clip)",
    )
    parser.add_argument(
        "--max-features",
        type=int,
        metavar="N",
        help="tracks and corners; ORB finds twice as many (default: 1000 from 720p up, else 300)",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=10,
        metavar="X",
        help="time to share among the timed rounds (default: %(default)s)",
    )
    add_backend(parser)


def run(args: argparse.Namespace) -> int:
    if not 0 < args.seconds <= _MAX_SECONDS:
        raise ValueError(f"--seconds must be over 0 and at most {_MAX_SECONDS}, not {args.seconds}")
    if args.max_features is not None and not 10 <= args.max_features <= _MAX_FEATURES:
        raise ValueError(f"--max-features must be 10 to {_MAX_FEATURES}, not {args.max_features}")
    if args.video is not None and not Path(args.video).exists():  # a number is no camera here
        raise FileNotFoundError(f"{without_secrets(args.video)}: no such file or folder")
    backend = choose(args.backend)[0]
    source = str(sample_video()) if args.video is None else args.video
    scene = read_scene(source, _FRAMES, args.max_features)
    _introduce(backend, scene, "the built-in clip" if args.video is None else "your video")

    works, threads = list(_works(scene, backend)), sorted({1, cv2.getNumThreads()})
    seconds = args.seconds / sum(len(threads) + len(rows) for _, _, rows in works)
    differing = []
    say("")
    say(_LINE.format("Microseconds", "Median", "p99", "Rounds", "Speed-up", "Same as cv2"))
    for name, baseline, rows in works:
        say(name)
        best = min(_time_opencv(baseline, count, backend, seconds) for count in threads)
        for label, work, place in rows:
            timing, agreement = run_trial(work.trial(place, args.backend), seconds)
            verdict = f"{'yes' if agreement.holds else 'NO'}, {agreement.same} of {agreement.total}"
            _say_row(label, *timing, f"{best / timing.median:.1f}x", verdict)
            if not agreement.holds:
                differing.append(f"{name} ({label})")
    say("")
    say("Speed-ups are over cv2's better median. Robust tracks count as the same within a pixel.")
    if differing:
        raise RuntimeError(f"the results differ from cv2's: {', '.join(differing)}")
    return 0


def _introduce(backend: str, scene: Scene, source: str) -> None:
    facts, (width, height) = machine.describe(backend), scene.size
    if backend == "cuda":
        say(f"Back end  cuda ({facts['gpu']})")
    else:
        say(f"Back end  cpu: no GPU is timed, as {cuda_problem() or 'the CPU was asked for'}")
        say("          The CPU back end runs on cv2, so expect no speed-up")
    say(f"Host      {facts['host']}")
    say(f"Versions  {facts['versions']}")
    say(f"Video     {len(scene.frames)} frames of {width}x{height} from {source}")
    say(f"Features  {scene.features}, and {2 * scene.features} for ORB and matching")


def _works(scene: Scene, backend: str) -> Iterator[tuple[str, _Work, Sequence[_Row]]]:
    """Yield each heading, the work that cv2 does there, and our rows."""
    places = [place for place in PLACES if backend == "cuda" or place not in GPU_PLACES]
    paced = Tracking(scene, drop=True, paced=True)
    yield _PACED, paced, [(PLACES[place], paced, place) for place in places]
    classic, robust = (Tracking(scene, drop=True, mode=mode) for mode in ("classic", "robust"))
    rows = [(PLACES[place], classic, place) for place in places]
    rows += [(f"Robust: {PLACES[place]}", robust, place) for place in places]
    yield "Tracker frame, in a tight loop", classic, rows
    calls = {name: make(scene) for name, make in CALLS.items()}
    calls |= {f"dense_flow: {name}": dense(scene, **METHODS[name]) for name in _DENSE}
    for name, call in calls.items():
        yield name, call, [(PLACES[p], call, p) for p in places if p in ("numpy", "device")]


def _time_opencv(work: _Work, threads: int, backend: str, seconds: float) -> float:
    with opencv_threads(threads):
        if isinstance(work, Tracking) and work.paced:
            trial = work.opencv_trial(backend, "bgr")
        else:
            trial = work.opencv_trial(backend)
        timing, _ = run_trial(trial, seconds)
    _say_row(f"cv2, {plural(threads, 'thread')}", *timing)
    return timing.median


def _say_row(
    label: str, median: float, p99: float, rounds: int, gain: str = "", verdict: str = ""
) -> None:
    times = (f"{1e6 * seconds:,.0f}" for seconds in (median, p99))
    say(_LINE.format(label, *times, f"{rounds:,}", gain, verdict).rstrip())
