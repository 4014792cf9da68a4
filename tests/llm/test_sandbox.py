"""Proposals in real sandboxes. All that they reach for is set up by the test."""

import glob
import math
import re
import socket
import textwrap
import zlib
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import sdtvm
from sdtvm.codegen import nvrtc
from sdtvm.llm.evaluation import Evaluator
from sdtvm.llm.proposal import Proposal
from sdtvm.measure.sandbox import isolation, landlock
from sdtvm.planning.planner import first_plan
from sdtvm.task import make_task
from sdtvm.testing.awkward import even
from tests.support.backends import has_gpu
from tests.support.processes import is_gone, script, wait_for
from tests.support.proposals import by_rows, plain, reply

SPAWNS = """
import subprocess, time
for _ in range(20):
    subprocess.Popen(["sleep", "60"], start_new_session=True)
time.sleep(60)
"""
NEEDS_ROWS = "def divide(self, pattern, plan):\n        return 1 / pattern.rows and [range(pattern.rows)]"


def evaluate(code, target="llvm", kind="strategy", **limits):
    task, before = make_task("spmv", even(), target=target)[0], set(psutil.Process().children(recursive=True))
    with closing(Evaluator(task, sdtvm.LLM("m", **limits))) as evaluator:
        evaluator.set_baseline(baseline := first_plan(task))
        evaluation = evaluator.evaluate(Proposal.parse(reply(code, kind), "m"), [baseline], math.inf)
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not evaluator._root.exists()
    return evaluation


@pytest.fixture(params=["landlock", "bubblewrap"])
def mechanism(request, monkeypatch):
    if request.param == "landlock":
        monkeypatch.setattr(isolation, "_working_bubblewrap", lambda _: None)
    else:
        monkeypatch.setattr(isolation, "landlock_paths", lambda *_: ([], ["/"]))
        monkeypatch.setattr(landlock, "known_rights", lambda: (0, 0, 0))
    if isolation.gaps():
        pytest.skip(f"this machine has no {request.param}")


@pytest.mark.parametrize("target", ["llvm", "cuda"], ids=["cpu", "real_gpu"])
def test_a_sound_proposal_passes(mechanism, target):
    if target == "cuda" and not has_gpu():
        pytest.skip("needs a GPU")
    evaluation = evaluate(by_rows(), target)
    assert evaluation.error is None
    assert evaluation.matrices == (24, 24)
    assert [timing.speedup > 0 for timing in evaluation.timings] == [True, True]


@pytest.mark.slow
def test_a_toolkit_may_be_a_link_in_a_folder_that_is_visible_too(mechanism, monkeypatch, tmp_path):
    """As /usr/local/cuda is on Debian."""
    for folder in ("usr", "cuda-13"):
        (tmp_path / folder).mkdir()
    (tmp_path / "cuda-13" / "version").write_text("13")
    (tmp_path / "usr" / "cuda").symlink_to(tmp_path / "cuda-13")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "usr"), prepend=":")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "usr" / "cuda"))
    code = "import os\nraise RuntimeError(open(os.environ['CUDA_HOME'] + '/version').read())"
    assert evaluate(code).error.startswith("load: RuntimeError: 13\n")


@pytest.mark.slow
def test_a_sandbox_compiles_cuda_with_the_tuners_nvrtc(mechanism):
    try:
        cubin, _ = nvrtc.compile_cubin(source := "__global__ void nothing() {}", "sm_90")
    except sdtvm.CompileError as error:
        pytest.skip(str(error))
    code = f"""
import zlib
from sdtvm.codegen.nvrtc import compile_cubin
raise RuntimeError(zlib.crc32(compile_cubin({source!r}, "sm_90")[0]))
"""
    assert evaluate(code).error.startswith(f"load: RuntimeError: {zlib.crc32(cubin)}\n")


def test_a_link_to_the_home_folder_is_not_taken_for_software(monkeypatch, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "cuda").symlink_to(tmp_path / "home")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert str(tmp_path / "cuda") not in isolation.software()


@pytest.mark.slow
def test_what_a_proposal_can_reach(mechanism, monkeypatch, tmp_path, cache, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(key)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempts = {
            "scratch": "open('note', 'w').write('x')",
            "key": "os.environ['OPENAI_API_KEY']",
            "read": f"open({str(tmp_path / '.env')!r}).read()",
            "checkout": f"open({__file__!r}).read()",
            "write": f"open({str(tmp_path / 'planted')!r}, 'w')",
            "cache": f"open({str(cache / 'planted')!r}, 'w')",
            "setting": "open(os.path.dirname(__file__) + '/setting', 'a')",
            "connect": f"socket.create_connection({listener.getsockname()!r}, 5)",
        }
        code = f"""
            import os, socket
            worked = []
            for name, attempt in {attempts!r}.items():
                try:
                    exec(attempt)
                    worked.append(name)
                except (OSError, KeyError):
                    pass
            raise RuntimeError(worked)
        """
        assert evaluate(textwrap.dedent(code)).error.startswith("load: RuntimeError: ['scratch']\n")
    assert not [*tmp_path.glob("planted"), *cache.glob("planted")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "limits", "message"),
    [
        (plain("while True: pass"), {"step_seconds": 3}, "load: it did not end in 3 s"),
        (
            by_rows(store='emit.do(native("for (volatile int i = 1; i;); return 0;"))'),
            {"step_seconds": 15},
            "check: .* did not end in 15 s",
        ),
        (
            plain("hoard = [b'x' * 2**24 + bytes(n) for n in range(200)]"),
            {"memory_bytes": 1 << 30},
            "load: it took more than 1,073,741,824 bytes",
        ),
        (by_rows(store='emit.do(native("return *(volatile int*)8;"))'), {}, r"check: .* crashed \(SIGSEGV\)"),
        (plain("import os; os._exit(3)"), {}, "load: its process exited with status 3"),
        (
            SPAWNS,
            {},
            "load: it started more than 16 processes",
        ),
    ],
    ids=["loops in Python", "loops in its kernel", "eats memory", "crashes", "exits", "spawns"],
)
def test_a_runaway_is_ended_and_named(code, limits, message):
    assert re.match(message, evaluate(code, **limits).error)


REWRITE = "def rewrite(self, func, plan, target):\n        return {}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "beginning", "words"),
    [
        ("def broken(:", "load: ", "SyntaxError"),
        (
            plain(body=REWRITE.format("func.no_such_thing")),
            "lower: mine_",
            "in rewrite: return func.no_such_thing",
        ),
        (by_rows(store='emit.do(native("undeclared += 1;"))'), "compile: mine_", "undeclared"),
        (
            plain(body=NEEDS_ROWS),
            "pack: mine_",
            "on 'no rows': ZeroDivisionError",
        ),
        (plain("Csr.pack = Binned.pack"), "load: ", "changes sdtvm's own Csr.pack"),
        (plain("walk_of.register(Csr, walk_of.dispatch(Binned))"), "load: ", "changes sdtvm's own Csr.walk"),
    ],
    ids=["load", "lower", "compile", "pack", "patches a class", "replaces a walk"],
)
def test_a_failure_names_its_stage_and_no_folder(code, beginning, words):
    error = evaluate(code).error
    assert error.startswith(beginning)
    assert words in error
    assert "sdtvm-" not in error
    assert str(Path(sdtvm.__file__).parent) not in error


@pytest.mark.slow
def test_a_proposal_cannot_patch_its_own_check():
    """It hides the patch from the compile worker too, which then finds nothing amiss."""
    patch = """
from sdtvm.measure.checks.dense import DenseChecker
from sdtvm.measure.sandbox.compile_worker import CompileWorker
DenseChecker._compare = CompileWorker._require_sdtvm_unchanged = lambda *_: None
"""
    assert "is nan and should be" in evaluate(patch + by_rows(takes="row < rows - 1")).error


@pytest.mark.slow
def test_sandboxes_end_with_a_tuner_that_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    looping = plain("open('begun', 'w').close()\nwhile True: pass")
    with script(f"from tests.llm.test_sandbox import evaluate; evaluate({looping!r})") as tuner:
        # Path.glob raises if a temporary folder goes during its walk.
        wait_for(lambda: glob.glob("*/*/CompileWorker/begun", root_dir=tmp_path))
        children = tuner.children(recursive=True)
        tuner.kill()
    assert len(children) >= 2
    wait_for(lambda: all(map(is_gone, children)))
