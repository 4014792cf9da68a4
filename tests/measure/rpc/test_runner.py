"""Tuning through a real TVM tracker and `sdtvm serve`, all on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from tvm import rpc
from tvm.rpc.tracker import Tracker

import sdtvm
from sdtvm.measure.measuring import measure
from sdtvm.measure.rpc import runner as remote
from sdtvm.measure.sandbox.process import Sandbox
from sdtvm.strategy import loader
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed
from sdtvm.testing.awkward_pairs import uneven_pair
from tests.support import faulty_strategy
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.processes import ROOT, is_gone, python, wait_for
from tests.support.products import assert_product, product_of
from tests.support.proposals import SLOW, by_rows, plain, reply

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def secret_file(monkeypatch, tmp_path):
    """Where it lies for a user who has set nothing up."""
    monkeypatch.delenv("SDTVM_SECRET_FILE", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config" / "sdtvm" / "secret"


@contextmanager
def tracker_at(port):
    """When it ends its process is gone, and no longer listens."""
    tracker = Tracker("127.0.0.1", port, port + 1, silent=True)
    process = psutil.Process(tracker.proc._proc.pid)
    try:
        yield tracker
    finally:
        tracker.terminate()
        wait_for(lambda: is_gone(process))


@pytest.fixture
def port():
    """It stays bound, so no test in another process gets it while a tracker is down."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder.getsockname()[1]


@pytest.fixture
def tracker(port):
    with tracker_at(port) as tracker:
        yield tracker


@pytest.fixture
def start(port):
    """Starts so many servers under the key "test", and waits until the tracker has them."""

    def start(count, **options):
        command = "-m", "sdtvm", "serve", "--key", "test", "--tracker", f"127.0.0.1:{port}"
        total = free_servers(port) + count
        servers = [stack.enter_context(python(*command, **options)) for _ in range(count)]
        wait_for(lambda: free_servers(port) == total)
        return servers

    with ExitStack() as stack:
        yield start


def free_servers(port):
    return rpc.connect_tracker("127.0.0.1", port).summary()["queue_info"].get("test", {}).get("free", 0)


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

    monkeypatch.setattr("sdtvm.measure.rpc.runner._measure", kill_one_midway)
    with sdtvm.RpcRunner(f"127.0.0.1:{tracker.port}/test") as runner:
        wait_for(lambda: runner.width == 2)
        session = sdtvm.tune("spmm", A, target=target, k=8, max_trials=8, runner=runner)
    assert len(used) == 2
    assert [trial.error for trial in session.trials] == [None] * 8
    assert_same(session.build()(operand(A, 8)), reference(A, operand(A, 8)))
    wait_for(lambda: all(map(is_gone, orphans)) and free_servers(tracker.port) == 1)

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
        wait_for(runner._pool.idle_count)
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


def address_of(server):
    (address,) = {own.laddr for own in server.net_connections() if own.status == psutil.CONN_LISTEN}
    return address


def test_no_one_gets_in_without_the_secret(tracker, start, secret_file, monkeypatch, tmp_path):
    with (tmp_path / "log").open("w") as log:
        (server,) = start(1, stderr=log)
    with pytest.raises(RuntimeError, match="Cannot request test"):
        rpc.connect_tracker("127.0.0.1", tracker.port).request("test", max_retry=1)

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "laptop"))
    copy, place = tmp_path / "laptop" / "sdtvm" / "secret", ("127.0.0.1", tracker.port, "test")
    with (
        sdtvm.RpcRunner(place, patience=3600) as runner,
        pytest.raises(sdtvm.TuningError, match=f"has another secret; copy .* to {copy}"),
    ):
        sdtvm.tune("spmv", mixed(), target="llvm", runner=runner)
    assert server.children() == []

    shutil.copy(secret_file, copy)
    with ExitStack() as stack, sdtvm.RpcRunner(place, patience=120) as runner:
        for _ in range(100):  # peers that say nothing
            stack.enter_context(socket.create_connection(address_of(server)))
        (trial,) = sdtvm.tune("spmv", mixed(), target="llvm", max_trials=1, runner=runner).trials
        shown = [str((own.cmdline(), own.environ())) for own in (server, *server.children())]
    logged = (tmp_path / "log").read_text()
    assert trial.seconds
    assert "refused a connection from 127.0.0.1: it does not have the secret" in logged
    assert secret_file.read_text().strip() not in "".join([logged, *shown])


def test_a_server_with_another_secret_is_left_out(tracker, start, tmp_path):
    start(1, env=os.environ | {"SDTVM_SECRET_FILE": str(tmp_path / "another")})
    start(1)
    with pytest.warns(UserWarning, match="has another secret; .* it is left out"):
        session = sdtvm.tune(
            "spmv", mixed(), target="llvm", max_trials=1, rpc=f"127.0.0.1:{tracker.port}/test"
        )
    assert session.seconds


def test_a_server_without_room_says_so_to_its_session(tracker, start, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    (server,) = start(1, env=os.environ | {"TMPDIR": str(folder)})
    folder.rmdir()
    with pytest.raises(
        sdtvm.TuningError, match=f"on the server at .*, cannot write a folder to {folder}.*TMPDIR"
    ):
        sdtvm.tune("spmv", mixed(), target="llvm", rpc=f"127.0.0.1:{tracker.port}/test")
    assert server.poll() is None


def test_a_dead_tunnel_is_logged_once_and_tried_ever_less_often():
    with socket.create_server(("127.0.0.1", 0)) as tunnel:  # it accepts and hangs up, as ssh does
        port, times = tunnel.getsockname()[1], []
        tunnel.settimeout(120)
        command = "-m", "sdtvm", "serve", "--key", "test", "--tracker", f"127.0.0.1:{port}"
        with python(*command, stderr=subprocess.PIPE) as server:
            for _ in range(3):
                with tunnel.accept()[0]:
                    times.append(time.monotonic())
            server.terminate()
            assert times[2] - times[0] >= 3
            assert server.stderr.read().count(f"no tracker answers at 127.0.0.1:{port}") == 1


def test_a_server_returns_to_a_tracker_that_was_restarted(port, start):
    with tracker_at(port):
        start(1)
    with tracker_at(port):
        wait_for(lambda: free_servers(port) == 1)


@pytest.fixture
def propose(tracker, tmp_path, monkeypatch):
    """Tunes on the servers, with these strategies as a model's replies. Any sound one beats the library's."""
    monkeypatch.setattr(loader, "_loaded", dict(loader._library()))
    monkeypatch.setattr(loader, "_accepted", {})
    (tmp_path / "slow.py").write_text(SLOW)
    sdtvm.strategy.load(tmp_path / "slow.py")

    def propose(*codes, **options):
        (replies := tmp_path / "replies.jsonl").write_text(
            "\n".join(json.dumps({"reply": reply(code)}) for code in codes)
        )
        llm, place = sdtvm.LLM(replay=replies, **options), f"127.0.0.1:{tracker.port}/test"
        return sdtvm.tune("spmv", even(), target="llvm", strategy="slow", llm=llm, rpc=place)

    return propose


def test_a_proposal_is_compiled_in_a_sandbox_here_and_run_in_one_there(start, propose, monkeypatch, tmp_path):
    mark, services, start_sandbox = tmp_path / "mark", [], Sandbox.__init__
    monkeypatch.setenv("MARK", str(mark))  # which the server inherits, and no sandbox does
    monkeypatch.setattr(
        Sandbox, "__init__", lambda *given: start_sandbox(*given) or services.append(given[1].__name__)
    )
    (server,) = start(1)
    marks = "import os\nif 'MARK' in os.environ: open(os.environ['MARK'], 'w').close()\n"
    writes = (
        f'extern int creat(const char*, unsigned); if (creat("{mark}", 0600) < 0) __builtin_trap(); return 0;'
    )
    codes = by_rows(store=f"emit.do(native({writes!r}))"), by_rows(takes="row < rows - 1"), by_rows()
    session = propose(*(marks + code for code in codes))
    escaping, wrong, sound = session.llm.rounds
    assert re.match(r"check: .* crashed \(SIG(ILL|TRAP)\)", escaping.error)
    assert "is nan and should be" in wrong.error
    assert sound.is_accepted
    assert "correct on 24 matrices" in sound.feedback
    assert (services, mark.exists(), server.poll()) == (["CompileWorker"] * 3, False, None)
    x = operand(even(), 1)[:, 0]
    assert_same(session.build()(x), reference(even(), x))
    assert mark.exists()  # an accepted winner is trusted


def test_a_link_in_place_of_a_build_is_not_sent(start, propose, tmp_path):
    start(1)
    (tmp_path / "private").write_text("for no server")
    links = f"""
import os, sys
worker = sys._getframe()
while "service" not in worker.f_locals:
    worker = worker.f_back
worker.f_locals["service"].build = lambda plan, path, in_full: os.symlink({str(tmp_path / "private")!r}, path)
"""
    (round_,) = propose(plain(links)).llm.rounds
    assert round_.error == "pack: its build cannot be read: it is no ordinary file"


def test_a_server_without_a_sandbox_refuses_unless_that_is_allowed(start, propose, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "from sdtvm.measure.sandbox import isolation\nisolation.gaps = lambda: ['the network']"
    )
    start(1, env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (site, ROOT)))})
    with pytest.raises(
        sdtvm.TuningError, match=r"on the server at .* from the network; .*allow_unsandboxed=True"
    ):
        propose(by_rows())
    (round_,) = propose(by_rows(takes="row < rows - 1"), allow_unsandboxed=True).llm.rounds
    assert "is nan and should be" in round_.error
