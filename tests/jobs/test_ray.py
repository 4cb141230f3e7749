"""Many videos on a real Ray, which the tests start on loopback, and `--ray` without one."""

import _thread
import importlib.util
import ipaddress
import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path

import psutil
import pytest

import tracker
from tests.support import video_runs
from tests.support.video_runs import (  # noqa: F401
    MIXED,
    Run,
    command,
    contents,
    gate,
    sockets_of,
    until,
    workplace,
)
from tracker._cli import main
from tracker._jobs import on_ray, pool, track_videos
from tracker._jobs.job import Job

# ruff: noqa: F811
# With the dashboard and statistics off, the API server still asks for a cloud's metadata.
START_RAY = """
import ray
from unittest import mock

with mock.patch("ray._private.node.Node.start_api_server"):
    ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False, object_store_memory=10**8)
print(ray.get_runtime_context().gcs_address)
input()
"""
CALLER = """
import json
from tracker._jobs import on_ray, track_videos

on_ray.ATTEMPTS = 2
results = track_videos(["gated", "a/clip.avi"], "own", ray=True, jobs=1, backend="cpu")
results += track_videos("b/clip.avi", "auto", ray=True, backend="auto", max_features=9)
with open("answer.json", "w") as file:
    json.dump([ray.is_initialized(), [(each.status, each.error) for each in results]], file)
"""
RAY_SETTINGS = {
    # On Linux too, this makes 127.0.0.1 Ray's address. It would else seek a route to a DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would install packages
    "RAY_AUTH_MODE": "token",
    # Ray will not claim a GPU while this hides them all.
    "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES") or "0",
}


@pytest.fixture
def closed_address():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))  # ours, and never listening
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def with_ray(monkeypatch, tmp_path):
    if importlib.util.find_spec("ray") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Ray is not installed")
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    for name, value in RAY_SETTINGS.items():
        monkeypatch.setenv(name, value)
    with tempfile.TemporaryDirectory() as logs:  # `tmp_path` is too long for Ray's socket files
        monkeypatch.setenv("RAY_TMPDIR", logs)
        yield


@pytest.fixture
def head(with_ray, gate):
    """A program that starts a Ray, prints its address, and after a line of input runs `CALLER`."""
    with Run("-uc", START_RAY + CALLER) as head:
        yield head


def is_loopback(address):
    return ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback


def test_one_ray_serves_the_command_and_then_its_own_program(head, closed_address, monkeypatch):
    """One test, since a Ray takes seconds to start."""
    monkeypatch.setenv("RAY_ADDRESS", closed_address)
    check_that_a_worker_killed_midway_leaves_the_files_of_a_serial_run(head)
    check_that_the_callers_ray_is_used_retries_are_bounded_and_auto_means_the_gpu(head)


def check_that_a_worker_killed_midway_leaves_the_files_of_a_serial_run(head):
    address = head.process.stdout.readline().strip()
    assert address, head.finish()
    with command(f"--ray {address} {MIXED} -o out --jobs 2") as run:
        victim, family = run.at_gate(), run.family()
        sockets = sockets_of(family + head.family())
        assert sum(each.status == psutil.CONN_LISTEN for each in sockets) >= 4
        assert all(is_loopback(end) for each in sockets for end in (each.laddr, each.raddr) if end)
        # The dashboard's process is also the one that asks for a cloud's metadata.
        logs = {path.name for path in Path(os.environ["RAY_TMPDIR"]).glob("ray/*/logs/*")}
        assert "raylet.out" in logs and not logs & {"dashboard.log", "dashboard.err"}

        assert victim in head.family()
        video_runs.kill_in_the_middle(victim, "out")
        status, out, err = run.finish()
        until(lambda: video_runs.have_ended(family))
    assert status == 1 and "3 tracked, 0 skipped, 2 failed" in out
    assert len(out.splitlines()) == 4
    assert sorted(line.split()[2] for line in err.splitlines()) == ["corrupt.mp4", "cut.avi"]
    assert contents("out") == video_runs.serial_contents()


def check_that_the_callers_ray_is_used_retries_are_bounded_and_auto_means_the_gpu(head):
    video_runs.close_gate()
    print(file=head.process.stdin, flush=True)
    for _ in range(2):
        head.at_gate().kill()
    family = head.family()
    status, _, err = head.finish()
    assert status == 0, err
    until(lambda: video_runs.have_ended(family))
    is_running, (killed, other, auto) = json.loads(Path("answer.json").read_text())
    assert is_running
    assert killed == ["failed", "a worker process died, on the last of 2 attempts"]
    assert other == ["tracked", None]
    # Ray was told of a GPU, which most machines that run this do not have.
    if auto[0] == "tracked":
        assert tracker.load_tracks("auto/clip.npz").settings["backend"] == "cuda"
    else:
        assert "the CUDA back end cannot be used" in auto[1]


def test_ctrl_c_that_wakes_no_wait_ends_the_wait_for_a_task():
    """On Windows, Ctrl-C only sets a flag, as `interrupt_main` does anywhere."""
    task = Future()
    last_resort = threading.Timer(video_runs.PATIENCE_SECONDS, task.set_result, [None])
    last_resort.start()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        on_ray._first_done([task])
    last_resort.cancel()
    assert not task.done()


@pytest.mark.parametrize(
    ("options", "count_gpus", "size"),
    [
        ({"backend": "cpu"}, "print(1)", 16),
        ({}, "print(0)", 16),
        ({}, "raise SystemExit(1)", 16),
        ({}, "print(2)", 8),
        ({}, "print(8)", 16),
        ({"gpu_fraction": 0.3}, "print(2)", 6),
        ({"gpu_fraction": 1, "jobs": 20}, "print(1)", 20),
    ],
    ids=str,
)
def test_with_no_address_the_workers_suit_the_machine(options, count_gpus, size, monkeypatch):
    def run_in_pool(jobs, size):
        yield jobs[0], jobs[0].failed(f"{size} workers")

    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(pool, "cores", lambda: 16)
    monkeypatch.setattr(pool, "_COUNT_GPUS", count_gpus)
    monkeypatch.setattr(pool, "run_in_pool", run_in_pool)
    (result,) = track_videos("gated", "out", ray=True, **{"backend": "auto", **options})
    assert result.error == f"{size} workers"


def test_a_child_counts_the_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert subprocess.check_output(pool.python_command(pool._COUNT_GPUS)).split() == [b"0"]


def test_an_unreachable_cluster_is_one_line(with_ray, closed_address, capfd):
    assert main(["track", "gated", "-o", "out", "--ray", closed_address]) == 1
    expected = f"feature-tracker: error: cannot reach Ray at {closed_address}: Connection refused\n"
    assert capfd.readouterr() == ("", expected)
    assert on_ray._WAIT_VARIABLE not in os.environ


def test_a_port_that_is_not_rays_is_one_line_after_one_try(with_ray, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")  # or Ray would stop sooner, for want of a token
    monkeypatch.setenv("RAY_py_gcs_connect_timeout_s", "1")  # Ray would try 20 times, for 30 s each
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with command(f"gated -o out --ray {address}") as run:
            status, out, err = run.finish()  # whose patience is far short of 20 tries
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert err.startswith(f"feature-tracker: error: cannot reach Ray at {address}: Failed to conn")


CPUS, GPUS = {"CPU": 8}, {"CPU": 8, "GPU": 2}


@pytest.mark.parametrize(
    ("nodes", "backend", "jobs", "fraction", "share"),
    [
        ([CPUS, GPUS], "auto", None, None, 0.25),
        ([GPUS], "cuda", 1, None, 1),
        ([GPUS], "cuda", 5, None, 0.3333),
        ([GPUS, GPUS], "auto", 32, None, 0.125),
        ([GPUS], "auto", 32, 0.5, 0.5),
        ([GPUS], "cpu", None, 0.5, 0),
        ([CPUS], "auto", None, 0.5, 0),
    ],
)
def test_the_share_of_a_gpu(nodes, backend, jobs, fraction, share):
    assert on_ray.gpu_share(nodes, backend, jobs, fraction) == share


@pytest.mark.parametrize(
    ("nodes", "message"), [([CPUS], "GPU"), ([CPUS, {"GPU": 1}], "GPU"), ([{}], "CPU")]
)
def test_what_no_node_has_is_not_waited_for(nodes, message):
    with pytest.raises(RuntimeError, match=f"a {message}"):
        on_ray.gpu_share(nodes, "cuda", None, None)


def test_a_worker_says_what_it_lacks(monkeypatch):
    def answer(source="gated", scratch="a", version=tracker.__version__):
        job = Job(Path(source), Path("out/x.npz"), Path("x.json"), Path(scratch), None, {})
        return task(version, pickle.dumps(job))

    task = on_ray._task()
    assert "cannot read absent.mp4" in answer(source="absent.mp4")
    assert "cannot write to out;" in answer(scratch="absent")
    assert f"has gpu-feature-tracker {tracker.__version__}, but" in answer(version="0.0.1")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tracker", None)
        assert "cannot import gpu-feature-tracker" in task(tracker.__version__, b"")
