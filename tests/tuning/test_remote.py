"""Tuning through a real TVM tracker and `sdtvm serve`, all on loopback."""

import socket
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from tvm import rpc
from tvm.rpc.tracker import Tracker

import sdtvm
from sdtvm.matrix.awkward import mixed
from sdtvm.matrix.awkward_pairs import uneven_pair
from sdtvm.task import make_task
from sdtvm.tuning import remote
from sdtvm.tuning.measuring import measure
from tests.support import faulty_strategy
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.processes import is_gone, python, wait_for
from tests.support.products import assert_product, product_of


@pytest.fixture
def tracker():
    tracker = Tracker("127.0.0.1", 19000, 19999, silent=True)
    yield tracker
    tracker.terminate()


@pytest.fixture
def start(tracker):
    """Starts so many servers under the key "test", and waits until the tracker has them."""

    def start(count):
        command = "-m", "sdtvm", "serve", "--key", "test", "--tracker", f"127.0.0.1:{tracker.port}"
        servers = [stack.enter_context(python(*command)) for _ in range(count)]
        wait_for(lambda: free_servers(tracker) == count)
        return servers

    with ExitStack() as stack:
        yield start


def free_servers(tracker):
    return (
        rpc.connect_tracker("127.0.0.1", tracker.port).summary()["queue_info"].get("test", {}).get("free", 0)
    )


@pytest.mark.parametrize("name", ["cpu", "real_gpu"])
def test_two_servers_share_the_work_and_one_may_die(tracker, start, monkeypatch, name):
    A, target, servers = mixed(), BACKENDS[name].activate(monkeypatch).target, start(2)
    addresses = {connection.laddr.ip for server in servers for connection in server.net_connections()}
    assert addresses == {"127.0.0.1"}
    used, orphans, measure_there = set(), [], remote._measure

    def kill_one_midway(server, *job):
        used.add(server)
        if len(used) == 2 and not orphans:
            orphans.extend(servers[0].children())
            servers[0].kill()
        return measure_there(server, *job)

    monkeypatch.setattr("sdtvm.tuning.remote._measure", kill_one_midway)
    with sdtvm.RpcRunner(f"127.0.0.1:{tracker.port}/test") as runner:
        wait_for(lambda: runner.width == 2)
        session = sdtvm.tune("spmm", A, target=target, k=8, max_trials=8, runner=runner)
    assert len(used) == 2
    assert [trial.error for trial in session.trials] == [None] * 8
    assert_same(session.build()(operand(A, 8)), reference(A, operand(A, 8)))
    wait_for(lambda: all(map(is_gone, orphans)) and free_servers(tracker) == 1)

    A, B = uneven_pair()
    session = sdtvm.tune(
        "spgemm", A, B=B, target=target, max_trials=1, rpc=("127.0.0.1", tracker.port, "test")
    )
    assert_product(session.build()(), product_of(A, B))


@pytest.mark.parametrize("name", ["cpu", "real_gpu"])
def test_a_server_outlives_a_crash_and_a_hang(tracker, start, monkeypatch, name):
    task, _ = make_task("spmm", mixed(), target=BACKENDS[name].activate(monkeypatch).target, k=4)
    (server,), faulty = start(1), sdtvm.strategy.load(Path(faulty_strategy.__file__))
    try:
        with (
            sdtvm.LocalBuilder() as builder,
            sdtvm.RpcRunner(("127.0.0.1", tracker.port, "test"), 5, 120) as runner,
        ):
            fault, hang, sound = measure(task, [faulty.plans(task)[n] for n in (5, 7, 8)], builder, runner)
    finally:
        sdtvm.strategy.unload("faulty")
    assert ("crashed" if name == "cpu" else "ILLEGAL_ADDRESS") in fault.error
    assert (hang.error, sound.error, server.poll()) == ("hung: no answer in 5 s", None, None)


def test_a_session_that_loses_its_last_server_keeps_its_trials(tracker, start):
    (server,) = start(1)

    def kill(*_):
        if server.poll() is None:
            children = server.children()
            server.kill()
            wait_for(lambda: server.poll() and all(map(is_gone, children)))

    with sdtvm.RpcRunner(f"127.0.0.1:{tracker.port}/test", patience=0.5) as runner:
        wait_for(runner._fleet.idle_count)
        with pytest.warns(UserWarning, match="tuning stops with the trials that it has: no server came"):
            session = sdtvm.tune("spmv", mixed(), target="llvm", runner=runner, callbacks=[kill])
    assert [trial.error for trial in session.trials] == [None]


def test_a_missing_tracker_or_key_is_named(tracker):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(sdtvm.TuningError, match=r"no tracker answers at 127\.0\.0\.1:"):
            sdtvm.tune("spmv", mixed(), rpc=(*unused.getsockname(), "test"))
    children = set(psutil.Process().children())
    with (
        sdtvm.RpcRunner(("127.0.0.1", tracker.port, "typo"), patience=0.2) as runner,
        pytest.raises(sdtvm.TuningError, match=r"no server came .* under the key 'typo'"),
    ):
        sdtvm.tune("spmv", mixed(), runner=runner)
    assert set(psutil.Process().children()) <= children
