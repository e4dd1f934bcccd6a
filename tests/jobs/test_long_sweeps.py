"""Sweeps that are cut short, resumed, starved of memory or spread over a cluster."""

import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import overparam as op

posix = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and limits")
COMMAND = [sys.executable, "-c", "from overparam.cli import main; main()"]
SIMULATE = ["simulate", "isotropic", "--samples", "60", "--sizes", "10..2000/8", "--json"]


def table_source(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((20, 40))
    return op.Columns(X, X[:, 0] + rng.standard_normal(20))


def pieces(folder):
    return {path.name: path.stat().st_ino for path in folder.rglob("piece-*.json")}


@pytest.mark.parametrize("estimator", [None, Ridge()])
def test_more_repeats_compute_only_the_new_ones(tmp_path, estimator):
    arguments = {"n_features": [3, 15, 40], "estimator": estimator, "n_jobs": 1}
    op.sweep(table_source(), repeats=2, checkpoint=tmp_path, **arguments)
    first, calls = pieces(tmp_path), []
    longer = op.sweep(
        table_source(),
        repeats=3,
        checkpoint=tmp_path,
        progress=lambda *call: calls.append(call),
        **arguments,
    )
    assert len(calls) == len(first) / 2
    assert first.items() < pieces(tmp_path).items()
    unbroken = op.sweep(table_source(), repeats=3, **arguments)
    pd.testing.assert_frame_equal(longer.table, unbroken.table, check_exact=True)


@pytest.mark.parametrize(
    "change",
    [
        {"source": table_source(seed=1)},
        {"seed": 1},
        {"n_features": [3, 16]},
        {"threats": op.Threat(2, 0.1)},
        {"estimator": op.MinNormRegressor(alpha=1.0)},
    ],
)
def test_another_sweep_in_the_same_folder_is_refused(tmp_path, change):
    arguments = {"source": table_source(), "n_features": [3, 15], "checkpoint": tmp_path}
    op.sweep(**arguments, repeats=1)
    with pytest.raises(ValueError, match="other settings or data"):
        op.sweep(**arguments | change, repeats=1)


@posix
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_command_resumes(cli, tmp_path, stop, status):
    endless = [*COMMAND, *SIMULATE, "--repeats", "20000", "--jobs", "2", "--out", tmp_path / "run"]
    with subprocess.Popen(
        endless,
        stderr=subprocess.PIPE,
        text=True,
        # A test runner in the background hands down an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(pieces(tmp_path)) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(stop)
        notes = process.stderr.read()
    assert process.returncode == status
    assert "Traceback" not in notes
    assert ("To resume" in notes) == (stop == signal.SIGINT)
    kept = pieces(tmp_path)
    repeats = ["--repeats", len(kept) + 5]
    assert cli(*SIMULATE, *repeats, "--out", "run").out == cli(*SIMULATE, *repeats).out != ""
    assert kept.items() < pieces(tmp_path).items()


@pytest.mark.parametrize("writes", [0, 2, 4, 5])
def test_a_full_disk_at_any_write_is_survived(cli, tmp_path, monkeypatch, writes):
    arguments, room = [*SIMULATE, "--repeats", 3], iter(range(writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        full = cli(*arguments, "--out", "run")
    assert full.status == 2
    assert "No space left" in full.err
    assert not list(tmp_path.rglob("*.partial"))
    assert cli(*arguments, "--out", "run").out == cli(*arguments).out != ""


def test_a_failed_fit_is_recorded_and_sets_the_exit_status(cli):
    options = ["--model", "pls", "--components", 3, "--sizes", "2,5,30", "--repeats", 2]
    result = cli("simulate", "latent", "--samples", 20, *options, "--jobs", 1, "--out", "run")
    assert result.status == 1
    assert "2 of 6 fits failed" in result.err
    assert "No size clearly beats predicting the mean" in result.out
    table = op.load("run").table
    failed = table["n_features"] == 2
    assert table.loc[failed, "error"].str.contains("n_components").all()
    assert (table["risk"].isna() == failed).all()


def run_capped(megabytes, *options):
    command = ["bash", "-c", f'ulimit -v {megabytes}000 && exec "$@"', "-", *COMMAND, "simulate"]
    command += ["isotropic", "--repeats", "2", "--jobs", "2", "--json", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@posix
@pytest.mark.parametrize("megabytes", [150, 450, 600])
def test_under_a_cap_that_openblas_would_wait_on_the_command_ends(megabytes):
    run = run_capped(megabytes, "--samples", "200", "--sizes", "100,400")
    assert run.returncode == 0 or (run.returncode, "limit on memory" in run.stderr) == (2, True)


@posix
def test_under_a_memory_cap_a_wide_sweep_runs_and_a_huge_one_is_refused():
    wide = run_capped(1500, "--samples", "50", "--sizes", "10,200000")
    assert wide.returncode == 0, wide.stderr
    huge = run_capped(1500, "--samples", "9000", "--sizes", "10,20000")
    assert huge.returncode == 2
    assert "GB of memory" in huge.stderr
    assert "reduce the samples" in huge.stderr
