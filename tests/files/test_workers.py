"""Two real MultiWorkerMirroredStrategy processes on loopback that share a folder."""

import json
import os
import socket
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

import tfnb
from tests.files.making import advance_clock
from tests.forked import started
from tfnb.run import recording_of


def free_addresses(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def worker(index, addresses, logdir):
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    # gRPC would send even loopback traffic through a proxy.
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    code = "import tests.files.worker"
    return started(code, logdir, environment={**environment, "TF_CONFIG": json.dumps(config)})


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    logdir, addresses = tmp_path_factory.mktemp("shared"), free_addresses(2)
    with worker(0, addresses, logdir) as zero, worker(1, addresses, logdir) as one:
        assert one.stdout.readline() == "ready\n", one.stderr.read()
        followed = tfnb.load(logdir)
        time.sleep(1)  # What a killed writer may lose.
        zero.stdin.write("go on\n")
        zero.stdin.flush()
        said = zero.stdout.readline()
        one.kill()
        zero.kill()
        errors = zero.stderr.read()
    recording_of(followed).poll()
    return SimpleNamespace(logdir=logdir, followed=followed, said=said, errors=errors)


def test_each_worker_has_its_series_and_the_killed_one_s_nan_is_there(job):
    for run in (tfnb.load(job.logdir), job.followed):
        np.testing.assert_equal([record.value for record in run["loss@worker0"]], [0, 3, 6, 9])
        np.testing.assert_equal([record.value for record in run["loss@worker1"]], [1, 4, 7, np.nan])
        assert recording_of(run).first_nan.series.name == "loss@worker1"
        assert "[worker1] loss nan\n" in run.text
        source = run["loss@worker1"].source
        assert (os.path.basename(source.file), source.text.strip()) == ("worker.py", 'tf.print("loss", loss)')


def test_a_killed_worker_is_reported_once_it_has_been_silent(job, monkeypatch):
    advance_clock(monkeypatch, 60)
    run = tfnb.load(job.logdir)
    assert recording_of(run).outcome == "interrupted"
    assert any(one.message.startswith("worker1: ") and "was killed" in one.message for one in run.notices)
    assert "loss@worker1" in str(run)


def test_a_worker_whose_disk_fills_up_trains_on_and_what_it_wrote_is_readable(job):
    assert job.said.startswith("20 The run is not all in "), job.errors
    assert "File too large" in job.said
    assert "File too large" in job.errors
    late = tfnb.load(job.logdir).get("late@worker0", ())
    assert [record.value[0] for record in late] == list(range(len(late)))
    assert len(late) < 5
