"""The programs that likelab runs inside: threads, pools of workers, notebooks and Matplotlib styles."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import matplotlib.style
import numpy as np
import pytest
import threadpoolctl
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import likelab as lk
from likelab.inference.runtime import batching, executors, progress


def test_overlapping_calls_give_blas_its_threads_back(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in batching._thread_pools().select(user_api="blas").info()}

    monkeypatch.setattr(batching, "cores", lambda: 2)
    if not threads():
        pytest.skip("this BLAS has no setting for its threads")
    with threadpoolctl.threadpool_limits(2, "blas"):
        first, second = batching.in_parallel(abs, range(3)), batching.in_parallel(abs, range(3))
        next(first), next(second)
        assert list(first) == [1, 2] and threads() == {1}
        assert list(second) == [1, 2] and threads() == {2}


EARLY_POOL = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import jax.numpy as jnp

def total(size):
    return float((jnp.ones((size, size)) @ jnp.ones((size, size))).sum()), multiprocessing.parent_process().pid

if __name__ == "__main__":
    jnp.ones((64, 64)).sum().block_until_ready()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(abs, 1).result()
        from likelab.inference.runtime.executors import on_executor
        ((value, parent),) = on_executor(total, [256], pool)
    assert value == 256**3 and parent != multiprocessing.current_process().pid
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_pool_forked_before_likelab_was_imported_works_in_a_fresh_process(tmp_path):
    (script := tmp_path / "early.py").write_text(EARLY_POOL)
    with subprocess.Popen([sys.executable, script], stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            errors = process.communicate(timeout=120)[1]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, errors.decode()


def test_arrays_reach_a_worker_in_their_own_precision():
    with jax.enable_x64(True):
        double, single = jnp.array([2459001.37]), jnp.ones(1, jnp.float32)
    sent = pickle.loads(executors._pickled(lambda item: (double, single)))(None)
    assert np.asarray(sent[0])[0] == 2459001.37 and sent[1].dtype == np.float32


@pytest.mark.parametrize("x64", [False, True])
def test_a_worker_runs_under_the_callers_precision(x64):
    with ThreadPoolExecutor(1) as pool, jax.enable_x64(x64):
        assert list(executors.on_executor(lambda size: jnp.ones(size).itemsize, [1], pool)) == [8 if x64 else 4]


def test_what_cannot_be_sent_to_a_worker_is_named():
    lock = threading.Lock()
    with ThreadPoolExecutor(1) as pool, pytest.raises(lk.ModelError, match=r"cannot be sent.*lock"):
        list(executors.on_executor(lambda item: lock, [1], pool))


@pytest.mark.filterwarnings("error")
def test_a_notebook_gets_progress_as_plain_text(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.progress("Fitting", 4) as advance:
        deadline = time.monotonic() + 30
        while any(isinstance(each, threading.Timer) for each in threading.enumerate()) and time.monotonic() < deadline:
            time.sleep(0.01)
        advance(1)
    assert capsys.readouterr().err.split("\r") == ["", "Fitting: 0%", "Fitting: 25%", " " * 12, ""]


@pytest.mark.parametrize("style", ["default", "dark_background"])
def test_points_stand_out_from_the_background(style):
    fit = lk.fit(lk.Polynomial(1), x=[1, 2, 3, 4], y=[1, 3, 2, 5])
    with matplotlib.style.context(style):
        ax = lk.plot.fit(fit, ax=Figure().add_subplot())
    (points,) = (line for line in ax.lines if line.get_marker() == "o")
    assert abs(np.mean(to_rgb(points.get_color())) - np.mean(to_rgb(ax.get_facecolor()))) > 0.7
