import os
import signal
import socket
import sys
import time
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest

import overparam as op
from overparam.jobs import _parallel, dask_cluster, run_pieces

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    import dask

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_data_reaches_each_worker_once_and_is_released(client, tmp_path, monkeypatch):
    monkeypatch.setattr("overparam.jobs._dask._PART_BYTES", 500)
    log = tmp_path / "arrivals"

    def arrive():
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return 10

    class Data:
        def __reduce__(self):
            return arrive, ()

    def work(shared, piece):
        time.sleep(0.02)
        return shared * piece, os.getpid()

    client.wait_for_workers(2)
    with joblib.parallel_config("dask", client=client):
        values, workers = zip(*run_pieces(work, Data(), range(20), n_jobs=-1), strict=True)
    assert values == tuple(range(0, 200, 10))
    assert len(set(workers)) == 2
    assert Counter(map(int, log.read_text().split())) == dict.fromkeys(workers, 1)
    assert released(client)


def held_jobs(client):
    def held():
        from overparam.jobs._dask import _held

        return list(_held)

    on_scheduler = [job for job, data in client.get_metadata([]).items() if "parts" in data]
    return on_scheduler + [job for jobs in client.run(held).values() for job in jobs]


def released(client):
    return any(time.sleep(0.05) or not held_jobs(client) for _ in range(400))


def test_data_is_released_when_the_client_vanishes(client):
    from overparam.jobs._dask import run_on_cluster

    with distributed.Client(client.scheduler.address, set_as_default=False) as other:
        unfinished = run_on_cluster(other, {}, abs, range(3))
        next(unfinished)
        assert held_jobs(client)
    assert released(client)


def test_an_error_in_a_piece_reaches_the_caller(client):
    with dask_cluster(client.scheduler.address), pytest.raises(ZeroDivisionError):
        list(run_pieces(divmod, 1, [1, 0], n_jobs=-1))


def test_no_scheduler_at_the_address(monkeypatch):
    monkeypatch.setattr(_parallel, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ConnectionError, match="dask scheduler"), dask_cluster(address):
            pass


def test_dask_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match="install distributed"), dask_cluster("unused"):
        pass


def test_the_command_line_uses_the_scheduler(client, cli):
    arguments = ["simulate", "latent", "--samples", 20, "--repeats", 4, "--json"]
    client.wait_for_workers(2)
    with distributed.get_task_stream(client) as tasks:
        remote = cli(*arguments, "--scheduler", client.scheduler.address)
    assert len(tasks.data) == 4
    assert remote.out == cli(*arguments).out != ""


def test_a_sweep_equals_the_local_one_although_a_worker_is_killed(client):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 400))
    source = op.Columns(X, X[:, 0] + rng.standard_normal(60))
    client.wait_for_workers(2)
    workers = set(client.run(os.getpid).values())

    def kill_one(done, _):
        if done == 2:
            os.kill(min(workers), signal.SIGKILL)

    with joblib.parallel_config("dask", client=client):
        remote = op.sweep(source, repeats=40, progress=kill_one)
    pd.testing.assert_frame_equal(remote.table, op.sweep(source, repeats=40).table, rtol=1e-9)
    assert not psutil.pid_exists(min(workers))


def test_a_piece_that_kills_every_worker_ends_the_job(client):
    with dask_cluster(client.scheduler.address), pytest.raises(OSError, match="more memory"):
        list(run_pieces(lambda *_: os.kill(os.getpid(), signal.SIGKILL), None, [0], n_jobs=-1))
