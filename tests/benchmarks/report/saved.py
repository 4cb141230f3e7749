"""Read a saved run. Its host name, paths and commit are left behind here."""

import dataclasses
import json


@dataclasses.dataclass(frozen=True)
class Run:
    machine: dict  # gpu, host, versions and threads
    tables: dict  # by name, then row, then column: a benchmark's `extra_info`; times are seconds


def load(path):
    try:
        saved = json.loads(path.read_text(encoding="utf-8"))
        machine, tables = saved["machine"], {}
        for benchmark in saved["benchmarks"]:
            cell = benchmark["extra_info"]
            if "row" in cell:  # or it was interrupted
                rows = tables.setdefault(benchmark["group"], {})
                rows.setdefault(cell["row"], {})[cell["column"]] = cell
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a run of tests/benchmarks") from error
    if not tables:
        raise ValueError(f"{path} holds no finished benchmark")
    return Run(machine, tables)


def cells_of(rows):
    return [cell for row in rows.values() for cell in row.values()]


def columns_of(rows):
    """In the order of the row that has most, since any row may lack some."""
    fullest_first = sorted(rows.values(), key=len, reverse=True)
    return list(dict.fromkeys(column for row in fullest_first for column in row))


def back_end(run):
    return run.machine["gpu"] or "The CPU back end, with no GPU"
