"""Reconstruction by chunks: kills, full disks, resumption, memory and Dask."""

import errno
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import torch
from helpers import RECONSTRUCT, arrays, assert_same_arrays, rewrite

from injflow.cli import main
from injflow.core.posterior import Posterior
from injflow.evaluation.scores import score
from injflow.io.storage.locks import exclusive
from injflow.io.storage.result import read_result
from injflow.jobs import reconstruct as job
from injflow.jobs.score import score_file

BY_ONES = RECONSTRUCT + "result.h5 --chunk 1"
CHUNKS = Path(".result.h5.chunks")
OLD = b"an earlier result"


class StandIn:
    """In place of inference, which these tests are not about. Each image's maps hold the sum of its measurements."""

    def __init__(self):
        self.solved, self.before = 0, lambda: None

    def __call__(self, path, measured, models, settings, device):
        self.before()
        self.solved += len(measured.y)
        total = torch.from_numpy(measured.y).flatten(1).sum(1)
        mean = total[:, None, None, None].repeat(1, *measured.operator.image_shape)
        draws = mean[:, None].repeat(1, 64, 1, 1, 1)
        return Posterior(
            level=settings.level,
            **dict.fromkeys(("mean", "std", "lower", "upper", "projection", "naive"), mean),
            misfit=total,
            converged=total.isfinite(),
            out_of_distribution=total > 1e3,
            draws=draws,
            latent=draws[:, :, 0, 0],
            log_prior=draws[:, :, 0, 0, 0],
        )

    def interrupt_after(self, count):
        def before():
            if self.solved == count:
                self.before = lambda: None
                raise KeyboardInterrupt

        self.before = before


@pytest.fixture
def solver(monkeypatch):
    monkeypatch.setattr(job, "solve", StandIn())
    return job.solve


def hidden():
    return sorted(path.name for path in Path().glob(".*"))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def test_rows_and_their_names_land_in_their_places(run, solver):
    rewrite("scan.h5", "image_id", lambda _: ["knee", "épaule", "hip"])
    rewrite("scan.h5", "affine", lambda _: np.random.default_rng(0).random((3, 4, 4)))
    run(RECONSTRUCT + "result.h5 --chunk 2")
    found, given = arrays("result.h5"), arrays("scan.h5")
    for name in ("x_true", "image_id", "affine"):
        np.testing.assert_array_equal(found[name], given[name])
    for values in (found["summary/mean"][:, 0, 5, 5], found["posterior/image"][0, 7, :, 0, 5, 5]):
        np.testing.assert_allclose(values, given["y"].sum(1), rtol=1e-4)
    assert not hidden()


def test_the_summary_counts_flagged_scans_and_says_that_it_is_not_calibrated(run, solver):
    rewrite("scan.h5", "y", lambda y: y + np.array([0, 0, 100])[:, None])
    outcome = run(BY_ONES)
    facts = dict(line.split() for line in outcome.out.splitlines() if len(line.split()) == 2)
    assert (facts["flagged"], facts["calibrated"]) == ("1", "false")
    assert [" image 2. " in line for line in outcome.err.splitlines() if "unlike the training" in line] == [True]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_run_leaves_the_old_output_and_is_resumed(run):
    run("simulate images.npy --operator mask --count 5 --out scan.h5")
    run(RECONSTRUCT + "whole.h5 --chunk 1")
    Path("result.h5").write_bytes(OLD)
    process = multiprocessing.get_context("fork").Process(target=main, args=[BY_ONES.split()])
    process.start()
    try:
        wait_for(lambda: any(CHUNKS.glob("*.npz")) or not process.is_alive())
    finally:
        process.kill()
        process.join()
    assert process.exitcode == -signal.SIGKILL and Path("result.h5").read_bytes() == OLD
    finished = len(list(CHUNKS.glob("*.npz")))
    Path(".result.h5.0123abcd.tmp").write_bytes(b"what a kill during the merge leaves")
    assert f"an interrupted run finished {finished}." in run(BY_ONES).out
    assert_same_arrays("whole.h5", "result.h5")
    assert not hidden()


def damage_a_chunk():
    path = min(CHUNKS.iterdir())
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "flags", "solved_again"),
    [
        (lambda: Path("scan.h5").touch(), "", 1),
        (damage_a_chunk, "", 2),
        (lambda: None, " --seed 1", 3),
        (lambda: rewrite("scan.h5", "y", lambda y: 2 * y), "", 3),
        (lambda: rewrite("prior.h5", "note", lambda _: 1), "", 3),
    ],
)
def test_chunks_are_kept_only_for_the_same_content_and_settings(run, solver, change, flags, solved_again):
    solver.interrupt_after(2)
    run(BY_ONES, status=130)
    change()
    run(BY_ONES + flags)
    assert solver.solved - 2 == solved_again
    np.testing.assert_allclose(arrays("result.h5")["diagnostics/misfit"], arrays("scan.h5")["y"].sum(1), rtol=1e-4)
    assert not hidden()


def test_a_run_goes_on_from_chunks_of_another_size(run, solver):
    run("simulate images.npy --operator matrix --count 7 --out scan.h5")
    solver.interrupt_after(6)
    run(RECONSTRUCT + "result.h5 --chunk 2", status=130)
    sorted(CHUNKS.iterdir())[1].unlink()
    assert "an interrupted run finished 4." in run(RECONSTRUCT + "result.h5 --chunk 5").out
    assert solver.solved == 9 and not hidden()
    np.testing.assert_allclose(arrays("result.h5")["diagnostics/misfit"], arrays("scan.h5")["y"].sum(1), rtol=1e-4)


def exhaust_the_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


SHORTAGES = [exhaust_the_gpu, lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**60, np.uint8)]


@pytest.mark.parametrize("exhaust", SHORTAGES, ids=["GPU", "torch", "numpy"])
def test_out_of_memory_halves_the_chunk_and_at_last_is_a_plain_error(run, solver, monkeypatch, exhaust):
    run("simulate images.npy --operator matrix --count 9 --out scan.h5")
    tried, room = [], 0

    def limited(path, measured, *rest):
        tried.append(len(measured))
        return solver(path, measured, *rest) if len(measured) <= room else exhaust()

    monkeypatch.setattr(job, "solve", limited)
    message = run(RECONSTRUCT + "result.h5 --chunk 6", status=2).err
    assert "not enough memory for image 0 of scan.h5" in message and tried == [6, 3, 2, 1] and not hidden()
    tried, room = [], 2
    run(RECONSTRUCT + "result.h5 --chunk 6")
    assert tried == [6, 3, 2, 2, 2, 2, 1]
    np.testing.assert_allclose(arrays("result.h5")["diagnostics/misfit"], arrays("scan.h5")["y"].sum(1), rtol=1e-4)


def test_out_of_memory_outside_a_solve_is_a_plain_error_too(run, monkeypatch):
    monkeypatch.setattr("injflow.jobs.train.train", lambda *given: exhaust_the_gpu())
    assert run("train images.npy --out x.h5", status=2).err.startswith("error: there is not enough memory.")


def test_an_input_that_is_replaced_during_the_run_is_not_mixed_in(run, solver):
    solver.before = lambda: solver.solved == 1 and rewrite("prior.h5", "note", lambda _: 1)
    assert "prior.h5 changed during the run" in run(BY_ONES, status=2).err
    assert not Path("result.h5").exists() and len(list(CHUNKS.iterdir())) == 1


def test_a_fault_in_the_last_image_is_found_before_any_work(run, solver):
    rewrite("scan.h5", "y", lambda y: y * np.array([1, 1, np.nan])[:, None])
    assert "NaN" in run(BY_ONES, status=2).err
    assert solver.solved == 0


def test_a_disk_that_fills_in_the_merge_costs_no_work(run, solver, monkeypatch):
    def full(descriptor):
        if len(list(CHUNKS.glob("*.npz"))) == 3:
            raise OSError(errno.ENOSPC, "full")

    Path("result.h5").write_bytes(OLD)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        assert "result.h5: cannot be written: No space left" in run(BY_ONES, status=2).err
    assert Path("result.h5").read_bytes() == OLD and hidden() == [CHUNKS.name]
    run(BY_ONES)
    assert solver.solved == 3 and len(arrays("result.h5")["summary/mean"]) == 3


FILL_THE_DISK = """
import resource, signal
from pathlib import Path
import numpy as np
from injflow.core.errors import InputError
from injflow.io.storage.result import write_result

chunk = dict.fromkeys(["mean", "std", "lower", "upper"], np.ones((2, 1, 16, 16))) | {"misfit": np.ones(2)}
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for room in range(500, 40_000, 500):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        write_result(Path("result.h5"), [chunk, chunk], 4, 0.9, {}, {})
        break
    except InputError as error:
        print(error, Path("result.h5").read_text(), *Path().glob(".*"))
"""


def test_a_write_that_fails_at_any_byte_is_a_plain_error(workspace):
    """A limit on file size fails real writes inside HDF5, as a full disk does."""
    Path("result.h5").write_bytes(OLD)
    done = subprocess.run([sys.executable, "-c", FILL_THE_DISK], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert set(done.stdout.splitlines()) == {"result.h5: cannot be written: File too large. an earlier result"}
    assert [bool(values.all()) for name, values in arrays("result.h5").items() if "/" in name] == [True] * 5


def test_a_reader_keeps_the_old_result_while_it_is_replaced(run, solver):
    run(BY_ONES)
    with h5py.File("result.h5") as reader:
        run(BY_ONES + " --level 0.5")
        assert reader["summary"].attrs["level"] == 0.9 and reader["summary/mean"][()].any()
    assert read_result(Path("result.h5")).level == 0.5


def test_two_runs_with_one_output_take_turns(run, solver):
    holding, solved_meanwhile = threading.Event(), []

    def other():
        with exclusive(Path("result.h5")):
            holding.set()
            time.sleep(0.5)
            solved_meanwhile.append(solver.solved)

    threading.Thread(target=other).start()
    holding.wait(10)
    run(BY_ONES)
    assert (solved_meanwhile, solver.solved) == ([0], 3)


def test_ten_times_the_images_take_no_more_memory(run, solver, images, monkeypatch):
    monkeypatch.setattr("injflow.jobs.score._PIXELS_AT_ONCE", 2**13)
    np.save("images.npy", images)

    def peak(count):
        run(f"simulate images.npy --operator mask --count {count} --out scan.h5")
        tracemalloc.start()
        try:
            run(RECONSTRUCT + "result.h5 --chunk 20")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    # The interpreter now and then rebuilds a large table of its own. Real growth shows in every run.
    few, many = peak(60), min(peak(600), peak(600))
    assert many < 1.2 * few
    whole = score(read_result(Path("result.h5")))
    close = {name: pytest.approx(value, rel=1e-3) for name, value in whole.items() if isinstance(value, float)}
    assert score_file(Path("result.h5")) == whole | close


def test_what_a_solve_leaves_in_a_cycle_is_freed_before_the_next(run, solver, monkeypatch):
    earlier, alive = [], []

    def cyclic(path, measured, *rest):
        alive.append(sum(each() is not None for each in earlier))
        earlier.append(weakref.ref(measured))
        (cycle := [measured]).append(cycle)
        return solver(path, measured, *rest)

    monkeypatch.setattr(job, "solve", cyclic)
    monkeypatch.setattr(job, "_BYTES_BETWEEN_TIDYING", 0)
    gc.disable()
    try:
        run(BY_ONES)
    finally:
        gc.enable()
    assert alive == [0, 0, 0]


def test_dask_gives_the_same_result_though_a_worker_is_killed(run):
    run("simulate images.npy --operator mask --count 4 --out scan.h5")
    run(RECONSTRUCT + "alone.h5 --chunk 1")
    before, environment, seen = set(psutil.Process().children()), dict(os.environ), {}

    def kill_a_busy_worker():
        wait_for(lambda: any(CHUNKS.glob("*.npz")))
        workers = [each for each in set(psutil.Process().children()) - before if "spawn_main" in str(each.cmdline())]
        sockets = [socket for each in (psutil.Process(), *workers) for socket in each.net_connections()]
        seen.update(workers=len(workers), hosts={each.laddr.ip for each in sockets if each.status == "LISTEN"})
        max(workers, key=lambda worker: worker.cpu_times().user).kill()
        seen.update(left=4 - len(list(CHUNKS.glob("*.npz"))))

    killer = threading.Thread(target=kill_a_busy_worker, daemon=True)
    killer.start()
    run(BY_ONES + " --workers 2")
    killer.join()
    assert seen["workers"] == 2 and seen["left"] > 0 and seen["hosts"] == {"127.0.0.1"}
    assert_same_arrays("alone.h5", "result.h5")
    assert dict(os.environ) == environment and not hidden()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (" --workers 0", "--workers"),
        (" --chunk 0", "--chunk"),
        (" --workers 2 --scheduler tcp://127.0.0.1:1", "not both"),
        (" --scheduler carrier-pigeon://home", "no Dask scheduler"),
    ],
)
def test_bad_flags(run, flags, cause):
    assert cause in run(RECONSTRUCT + "result.h5" + flags, status=2).err
    assert not hidden()


def test_a_scheduler_that_runs_already_is_used_and_left_running(run, solver):
    from distributed import LocalCluster

    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        threads = set()
        solver.before = lambda: threads.add(threading.current_thread().name)
        run(f"{BY_ONES} --scheduler {cluster.scheduler_address}")
        assert solver.solved == 3 and all("Dask" in name for name in threads)
        run(f"{BY_ONES} --scheduler {cluster.scheduler_address} --seed 1")
        assert solver.solved == 6
