"""Each table as Markdown, with the machine and the frames that it was measured on."""

import re

from tests.benchmarks.report.saved import back_end, cells_of, columns_of

FAILED, LEFT_TO_CV2 = "‡", "†"


def micro(cell):
    return f"{1e6 * cell['median']:,.0f}"


def with_p99(cell):
    return f"{micro(cell)} ({1e6 * cell['p99']:,.0f})"


def rate(cell):
    return f"{cell['frames'] / cell['median']:,.0f}"


def megabytes(cell):
    return f"{cell['megabytes']:,.0f}"


def errors(cell):
    return f"{cell['error']:.2f} ({cell['opencv_error']:.2f})"


def times(ratio):
    return f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 3 else 2}f}×"


def shown(show, cell):
    """A benchmark that failed may lack some of its figures."""
    try:
        text = show(cell)
    except KeyError:
        text = ""
    marks = [LEFT_TO_CV2] * bool(cell.get("left_to_cv2")) + [FAILED] * bool(cell.get("failed"))
    return " ".join([text, *marks]).strip()


def each(rows, show):
    """A column for each that was measured. A column is a function from a row to its text."""
    return {name: of(name, show) for name in columns_of(rows)}


def of(column, show):
    return lambda row: shown(show, row[column]) if column in row else ""


def ratio(above, below, scale=1):
    def text(row):
        if above not in row or below not in row:
            return ""
        return times(scale * row[above]["median"] / row[below]["median"])

    return text


def main(rows):
    def gain(column):
        def text(row):
            peers = [name for name in row if name.startswith("cv2, ")]
            best = min(peers, key=lambda name: row[name]["median"], default=None)
            return ratio(best, column)(row)

        return text

    return each(rows, with_p99) | {
        "Speed-up: NumPy": gain("NumPy"),
        "Speed-up: GPU": gain("On the GPU"),
    }


def clip(_):
    return {
        "Frames": of("Median", lambda cell: f"{cell['rounds']:,}"),
        "Median": of("Median", micro),
        "p99": of("Median", lambda cell: f"{1e6 * cell['p99']:,.0f}"),
        "Ratio": of("Median", lambda cell: times(cell["p99"] / cell["median"])),
    }


def batch(_):
    def a_frame(cell):
        median, p99 = (1e6 * cell[name] / cell["frames"] for name in ("median", "p99"))
        return f"{median:,.1f} ({p99:,.1f})"

    return {
        "µs a frame": of("Call", a_frame),
        "Frames a second": of("Call", rate),
        "MB": of("Call", megabytes),
    }


def drop_in(rows):
    columns = {}
    for size in dict.fromkeys(name.partition(":")[0] for name in columns_of(rows)):
        theirs, ours = f"{size}: cv2", f"{size}: drop-in"
        columns |= {theirs: of(theirs, micro), ours: of(ours, micro)}
        columns[f"{size}: speed-up"] = ratio(theirs, ours)
    return columns


def cpu(_):
    ours = "CPU back end"
    return {
        "cv2": of(ours, lambda cell: f"{1e6 * cell['opencv']:,.0f}"),
        ours: of(ours, micro),
        "Ratio": of(ours, lambda cell: times(cell["median"] / cell["opencv"])),
    }


def growth(rows):
    def both(cell):
        return f"{micro(cell)} µs, {megabytes(cell)} MB"

    return each(rows, both)


def plain(show, **more):
    return lambda rows: each(rows, show) | more


_TIMES = "Median (p99) in µs"

# The region's name: its first heading, what the figures are, and its columns.
TABLES = {
    "paced": (
        "Tracker frame",
        _TIMES,
        plain(with_p99, **{"Speed-up": ratio("cv2, paced", "Paced")}),
    ),
    "main": ("Work, size, features", _TIMES, main),
    "clip": ("Mode and frames", "Microseconds", clip),
    "robust": ("Frames", _TIMES, plain(with_p99, Ratio=ratio("Robust", "Classic"))),
    "edits": ("Work, at 1080p", _TIMES, plain(with_p99)),
    "crowds": ("Tracker frame, at 1080p", _TIMES, plain(with_p99)),
    "small": ("Work, at 1080p", _TIMES, plain(with_p99)),
    "calls": ("Call, at 1080p", _TIMES, plain(with_p99)),
    "dense": ("Method and size", _TIMES, main),
    "dense-options": ("Call, at 1080p", _TIMES, plain(with_p99)),
    "dense-growth": ("Method", "Median time and memory", growth),
    "dense-accuracy": ("Scene", "Mean error (cv2's) in pixels", plain(errors)),
    "grids": ("Call", _TIMES, plain(with_p99)),
    "ties": ("Call, at 1080p", "Median µs", plain(micro)),
    "odometry": ("Option", _TIMES, plain(with_p99)),
    "depths": ("Tracker frame, at 1080p", _TIMES, plain(with_p99)),
    "boxes": ("`BoxTracker` frame", _TIMES, plain(with_p99)),
    "paths": ("Clip", "Frames a second", plain(rate, MB=of("On the GPU", megabytes))),
    "batch": ("Frames", "Median (p99)", batch),
    "files": ("Work", "Frames a second", plain(rate)),
    "drop-in": ("Call", "Median µs", drop_in),
    "uploads": ("Frame", "Median µs", plain(micro)),
    "threads": ("Frames", "Frames a second", plain(rate, Ratio=ratio("One thread", "Two", 2))),
    "growth": ("Call", "Median time and memory", growth),
    "memory": ("Call, at 1080p", "MB", plain(megabytes)),
    "first-call": ("Call, at 1080p", "Seconds", plain(lambda cell: f"{cell['median']:.2f}")),
    "cpu": ("Call, at 1080p", "Median µs", cpu),
}


def markdown(run, name):
    (heading, unit, columns_for), rows = TABLES[name], run.tables[name]
    texts = {title: list(map(text, rows.values())) for title, text in columns_for(rows).items()}
    texts = {title: column for title, column in texts.items() if any(column)}
    lines = [_line([heading, *texts]), "|---|" + "---:|" * len(texts)]
    lines += map(_line, zip(rows, *texts.values(), strict=True))
    return "\n".join(lines) + f"\n\n{_caption(run, name, unit)}\n"


def _line(texts):
    return f"| {' | '.join(texts)} |"


def _caption(run, name, unit):
    machine, cells = run.machine, cells_of(run.tables[name])

    def listed(key):
        return ", ".join(dict.fromkeys(cell[key] for cell in cells if key in cell))

    host = f"{as_text(machine['host'])}, cv2 on up to {machine['threads']} threads"
    parts = [f"{unit}.", f"{as_text(back_end(run))}; {host}."]
    if name == "main":
        parts.append(f"{as_text(machine['versions'])}.")
        fewest, most = (pick(cell["rounds"] for cell in cells) for pick in (min, max))
        parts.append(f"A cell has {fewest:,} to {most:,} rounds.")
    if listed("origin"):
        parts.append(f"Frames: {listed('origin')}.")
    if listed("dropped"):
        parts.append(f"5% of the tracks are dropped before each frame at {listed('dropped')}.")
    if any(cell.get("left_to_cv2") for cell in cells):
        parts.append(f"{LEFT_TO_CV2} Left to cv2 for its size.")
    if any(cell.get("failed") for cell in cells):
        parts.append(f"{FAILED} Its check of the results failed.")
    return "\n".join(parts)


def as_text(name):
    """A name from the machine must not become a link, a tag or a region's marker."""
    escaped = re.sub(r"[\\`*\[\]|$~#]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(str(name).split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
