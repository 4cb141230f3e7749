"""Run a script or a module with cv2's feature calls on the GPU."""

import argparse
import atexit
import os
import pkgutil
import runpy
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import tracker
from tracker._startup import end_of_imports
from tracker.cv import call_counts, install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tracker.cv",
        usage="%(prog)s [--backend NAME] [--report] (SCRIPT | -m MODULE) [ARGUMENTS ...]",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--backend",
        choices=("auto", "cuda", "cpu"),
        help="cuda keeps small inputs on the GPU too (default: $TRACKER_BACKEND, or else auto)",
    )
    parser.add_argument("--report", action="store_true", help="at exit, list which calls ran where")
    parser.add_argument("-m", action="store_true", help="run a module, as python -m does")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args()
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        parser.error("name a script, or a module after -m")
    if not (args.m or Path(command[0]).exists()):
        parser.error(f"cannot open {command[0]}: no such file")
    if args.backend:
        os.environ["TRACKER_BACKEND"] = args.backend
    if args.report:
        atexit.register(_report)  # by then the program's threads have ended
    install()
    end_of_imports()
    sys.argv[:] = command
    _run(command[0], args.m)


def _run(name: str, is_module: bool) -> None:
    """As the interpreter does: in a `__main__` that lasts, for the program's threads and exit."""
    program = sys.modules["__main__"] = ModuleType("__main__")
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    path = Path(name).absolute()
    if is_module:
        _import_from(Path.cwd())
        run_as_main(name)
    elif pkgutil.get_importer(str(path)):  # a folder or a zip file
        _import_from(path)
        run_as_main("__main__", False)
    else:
        _import_from(path.resolve().parent)
        program.__file__ = str(path)
        exec(compile(path.read_bytes(), path, "exec"), vars(program))


def _import_from(folder: Path) -> None:
    sys.path[: 0 if getattr(sys.flags, "safe_path", False) else 1] = [str(folder)]
    # Many programs have a `tracker` of their own. Our modules are found by their full names.
    theirs = PathFinder.find_spec("tracker", [str(folder)])
    if theirs is None or theirs.origin == tracker.__file__:
        return
    if theirs.origin or any((folder / "tracker").glob("*.py")):  # not a mere folder of data
        del sys.modules["tracker"]


def _report() -> None:
    counts = call_counts()
    print(f"tracker.cv: {sum(row.calls for row in counts):,} calls", file=sys.stderr)
    for function, where, reason, calls in counts:
        cause = f": {reason}" if reason else ""
        print(f"{calls:>9,}  {function} on {where}{cause}", file=sys.stderr)


if __name__ == "__main__":
    main()
