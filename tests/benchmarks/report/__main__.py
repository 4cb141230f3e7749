"""Write the speed tables and the chart from a saved run, and print the first two tables.

python -m tests.benchmarks.report RUN.json [--output FOLDER] [--publish]
"""

import argparse
import re
import sys
from pathlib import Path

from tests.benchmarks.report import chart, saved, tables

ROOT = Path(__file__).parents[3]
DOCS = ROOT / "docs"
PAGE, CHART = "performance.md", "speed.svg"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="report", description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="the file from pytest's --benchmark-json")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "bench", metavar="FOLDER")
    parser.add_argument("--publish", action="store_true", help=f"also update docs/{PAGE}")
    args = parser.parse_args(argv)
    try:
        report(saved.load(args.run), args.output, args.publish)
    except (OSError, ValueError) as error:
        print(f"report: error: {error}", file=sys.stderr)
        return 1
    return 0


def report(run, folder, publish):
    texts = {name: tables.markdown(run, name) for name in tables.TABLES if name in run.tables}
    picture = chart.svg(run)
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / "tables.md", "\n".join(f"## {name}\n\n{text}" for name, text in texts.items()))
    (folder / CHART).unlink(missing_ok=True)  # an earlier run's
    if picture:
        write(folder / CHART, picture)
    first = [texts[name] for name in ("paced", "main") if name in texts]
    print("\n".join(first or texts.values()))
    print(f"The report is in {folder}")
    if publish:
        write(DOCS / PAGE, with_regions((DOCS / PAGE).read_text(encoding="utf-8"), texts))
        if picture:
            write(DOCS / "images" / CHART, picture)
        print(f"Replaced in {PAGE}: {', '.join(texts)}")


def with_regions(page, texts):
    """Replace what lies between each named pair of markers, and nothing else."""
    for name, text in texts.items():
        region = re.search(rf"^<!-- bench {name} -->\n(.*?)^<!-- end -->$", page, re.M | re.S)
        if not region or "<!-- bench" in region[1]:
            raise ValueError(f"{PAGE} lacks <!-- bench {name} --> or its <!-- end -->")
        page = f"{page[: region.start(1)]}\n{text}\n{page[region.end(1) :]}"
    return page


def write(path, text):
    path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    sys.exit(main())
