"""The command as a process of its own: the main job, start-up, Ctrl-C, closed pipes and the cache."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from likelab.cli import cache

pytestmark = pytest.mark.skipif(os.name == "nt", reason="these tests use POSIX signals and permissions")

LIKELAB = [sys.executable, "-m", "likelab"]
LINE = [str(Path(__file__).parents[1] / "examples" / "olympics.csv"), "--x", "year", "--y", "seconds"]


def test_the_main_job_runs_beside_a_users_models_file(tmp_path):
    (tmp_path / "models.py").write_text("raise RuntimeError('the wrong models')")
    command = [*LIKELAB, "compare", *LINE, "--degree", "1", "--out", "report.html"]
    environment = os.environ | {"LIKELAB_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "Saved the report as report.html.\n")
    assert "the routes agree" in result.stdout
    assert "the routes agree" in (tmp_path / "report.html").read_text()
    # The cache's size is kept by this pattern, so it must match everything that JAX writes.
    assert set((tmp_path / "cache").iterdir()) == set((tmp_path / "cache").glob(cache.ENTRIES)) != set()


def test_help_and_limits_load_no_numerical_library():
    script = f"""
import sys
from likelab.cli.main import main
assert main(["--help"]) == 0
assert main(["fit", *{LINE}, "--degree", "1000"]) == 2
assert main(["fit", *{LINE}, "--curve", "x+" * 5000]) == 2
assert main(["select", *{LINE}, "--degrees", "1-1000"]) == 2
assert main(["study", "--truth", "mu=0", "--n", "5", "--replicates", "1e12"]) == 2
assert main(["compare", *{LINE}, "--out", {LINE[0]!r}]) == 2
assert not {{"jax", "numpy", "pandas", "rich"}} & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr


def test_ctrl_c_stops_a_long_native_call_and_keeps_the_report(tmp_path):
    # Like a compilation, this call runs no Python until it ends, which would take hours.
    slow = "import hashlib\nprint('started', flush=True)\nhashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1, 4096)"
    (tmp_path / "slow.py").write_text(slow)
    (tmp_path / "report.html").write_text("earlier")
    command = [*LIKELAB, "compare", *LINE, "--model", "slow.py:model", "--out", "report.html"]
    # Tests that run in the background ignore SIGINT, and the command would inherit that.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, earlier)
    with process:
        try:
            assert process.stderr.readline() == "started\n"
            process.send_signal(signal.SIGINT)
            # A shell leaves its loop over files only if the command died of the signal.
            assert (process.wait(timeout=10), process.stderr.read()) == (-signal.SIGINT, "")
        finally:
            process.kill()
    assert (tmp_path / "report.html").read_text() == "earlier"


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*LIKELAB, "fit", *LINE], stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


def test_the_cache_is_private_and_can_be_turned_off(tmp_path, monkeypatch, capsys):
    assert cache.cache_folder() is None
    monkeypatch.setenv("LIKELAB_CACHE", str(folder := tmp_path / "cache"))
    assert cache.cache_folder() == folder.resolve()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert cache.cache_folder() is None
    assert "only you can write" in capsys.readouterr().err


def test_the_cache_sheds_its_oldest_entries_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("LIKELAB_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 25)
    for age, name in enumerate(["jit_a-cache", "jit_b-cache", "jit_c-cache", "notes.txt"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    cache.cache_folder()
    assert sorted(os.listdir(tmp_path)) == ["jit_a-cache", "jit_b-cache", "notes.txt"]
