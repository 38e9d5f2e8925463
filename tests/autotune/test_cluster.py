"""A real Dask cluster, on this machine's loopback address."""

import importlib
import os
import signal

import distributed
import psutil
import pytest

import te
from te.autotune import Tuner
from te.autotune.records import Log
from tests.autotune.tuning import check_matmul, matmul

TARGET = "llvm -num-cores=2"


@pytest.fixture
def client(tmp_path):
    """Of three workers, the first has too few cores for the target."""
    local = "127.0.0.1:0"
    with (
        distributed.LocalCluster(
            n_workers=3,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": local},
            local_directory=str(tmp_path),
            memory_limit=None,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        for n, address in enumerate(sorted(client.nthreads())):
            threads = {"TE_NUM_THREADS": "2" if n else "1"}
            client.run(lambda x: __import__("os").environ.update(x), threads, workers=[address])
        yield client


@pytest.mark.long
def test_only_matching_workers_measure_and_one_may_die(client, tmp_path, monkeypatch):
    small, victim, other = sorted(client.nthreads())
    pids, add = client.run(os.getpid), Log.add

    def add_and_kill(log, entry):
        add(log, entry)
        if len(log.entries) == 2:  # the next batch is under way
            os.kill(pids[victim], signal.SIGKILL)

    monkeypatch.setattr(Log, "add", add_and_kill)
    result = Tuner(matmul(), TARGET, 9, executor=client, progress=False).run()
    assert [trial.status for trial in result.history] == ["ok"] * 9
    check_matmul(result.schedules[0])
    counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert victim not in counts
    assert counts[small] == 0 < counts[other]
    assert not psutil.Process(pids[other]).children()

    for target in "llvm -num-cores=999", "llvm -mtriple=aarch64-linux-gnu", "cuda -arch=sm_35":
        with pytest.raises(te.DeviceError, match=r"No worker .* Its workers have"):
            te.tune(matmul(), target, executor=client)


def test_a_client_that_closes_says_so_and_leaves_no_process(client, monkeypatch):
    name = "te.autotune.measuring.cluster"
    client.run(lambda: setattr(importlib.import_module(name), "_IDLE_SECONDS", 0.5))
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    monkeypatch.setattr(Log, "add", lambda *_: client.close())
    for _ in "during", "before":
        with pytest.raises(te.DeviceError, match="client is closed"):
            te.tune(matmul(), TARGET, executor=client, progress=False)
    _, alive = psutil.wait_procs([x for worker in workers for x in worker.children()], timeout=20)
    assert not alive
