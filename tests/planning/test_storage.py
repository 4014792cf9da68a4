"""Work folders and records, and the faults that they must survive."""

import json
import math
import os
import resource
import signal
import warnings
from contextlib import contextmanager
from dataclasses import replace

import pytest
from tvm.script import tirx as T

import sdtvm
from sdtvm.runtime.limits import HOPPER, assumed_limits
from sdtvm.strategy.loader import LIBRARY, find
from sdtvm.task import limits_of
from sdtvm.testing.awkward import even, mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.parts import FakeRunner, arbitrary_seconds, fake_tune
from tests.support.processes import script, wait_for

TUNE = """
import os, time
from sdtvm.testing.awkward import mixed
from tests.support.parts import fake_tune

def report(session, trial):
    print(trial.plan.to_json(), flush=True)
    time.sleep(0.02)

fake_tune("spmv", mixed(), work_dir=sys.argv[1], max_trials=int(sys.argv[2]), callbacks=[report])
"""
BUILD = """
import sdtvm, sdtvm.codegen.llvm
from sdtvm.testing.awkward import mixed
sdtvm.codegen.llvm._generate = sdtvm.LocalRunner.run = None
print(sdtvm.build("spmv", mixed(), target="llvm").plan.to_json(), "xgboost" in sys.modules, sep="\\n")
"""


def tune(folder, trials, **options):
    return fake_tune("spmv", mixed(), work_dir=folder, max_trials=trials, **options)


def is_tuned(op="spmv", A=None, **options):
    return (
        "It was tuned"
        in sdtvm.build(op, mixed() if A is None else A, **{"target": "llvm"} | options).explain()
    )


@contextmanager
def files_capped_at(size):
    """A write past it stops midway and fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
def test_max_trials_is_the_total_across_resumes(tmp_path):
    first, second = (
        sdtvm.tune("spmv", mixed(), target="llvm", work_dir=tmp_path, max_trials=n) for n in (3, 5)
    )
    assert (len(first.trials), len({trial.plan for trial in second.trials})) == (3, 5)
    assert second.trials[:3] == first.trials
    assert tune(tmp_path, 2, runner=(runner := FakeRunner())).trials == second.trials
    assert runner.jobs == []
    # Another process takes the plan and its binary, and neither compiles nor measures.
    with script(BUILD) as later:
        assert later.stdout.read().splitlines() == [second.best.to_json(), "False"]


def tune_past_the_untuned_plan(folder):
    untuned = sdtvm.plans("spmv", mixed(), target="llvm")[0]
    return tune(folder, 9, seconds=lambda task, plan: arbitrary_seconds(task, plan) + (plan == untuned))


def test_a_work_folder_serves_a_build_with_no_cache(tmp_path, monkeypatch):
    session = tune_past_the_untuned_plan(tmp_path / "run")
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(tmp_path / "elsewhere"))
    assert session.best != sdtvm.plans("spmv", mixed(), target="llvm")[0]
    f = sdtvm.build("spmv", mixed(), target="llvm", work_dir=tmp_path / "run")
    assert f.plan == session.best
    assert_same(f(operand(mixed(), 1)[:, 0]), reference(mixed(), operand(mixed(), 1))[:, 0])
    with pytest.raises(sdtvm.InputError, match="is no work folder"):
        sdtvm.build("spmv", mixed(), target="llvm", work_dir=tmp_path / "typo")


@pytest.mark.slow
def test_kill_9_loses_no_finished_trial(tmp_path):
    finished = []
    for lines in (1, 6):
        with script(TUNE, tmp_path, 60) as killed:
            finished += [killed.stdout.readline().strip() for _ in range(lines)]
            killed.send_signal(signal.SIGKILL)
    assert set(finished) <= {trial.plan.to_json() for trial in tune(tmp_path, 1).trials}
    assert len(set(finished)) == 7


@pytest.mark.slow
def test_two_processes_on_one_folder_repeat_nothing(tmp_path):
    with script(TUNE, tmp_path, 20) as one, script(TUNE, tmp_path, 30) as other:
        measured = one.stdout.readlines() + other.stdout.readlines()
        assert one.wait() == other.wait() == 0
    assert len(measured) == len(set(measured)) == len(tune(tmp_path, 1).trials) == 30


@pytest.mark.slow
def test_waiting_for_a_folder_ends_with_the_timeout(tmp_path):
    with script(TUNE.replace("0.02", "3600"), tmp_path, 9) as holder:
        first = holder.stdout.readline().strip()
        with pytest.warns(UserWarning, match="another session is using"):
            assert [trial.plan.to_json() for trial in tune(tmp_path, 9, timeout=0.2).trials] == [first]


def test_ctrl_c_keeps_every_finished_trial(ctrl_c, tmp_path):
    def interrupt(session, _):
        if len(session.trials) == 6:
            os.kill(os.getpid(), signal.SIGINT)
            wait_for(bool)

    with pytest.raises(KeyboardInterrupt) as caught:
        tune(tmp_path, 20, callbacks=[interrupt])
    (session,) = caught.value.sessions
    assert sdtvm.build("spmv", mixed(), target="llvm").plan == session.best
    assert tune(tmp_path, 1).trials == session.trials
    assert len(session.trials) == 6


@pytest.mark.parametrize(("cut", "kept"), [(1, 4), (2, 3), (200, 3)])
def test_a_torn_last_line_costs_only_itself(tmp_path, cut, kept):
    trials, journal = tune(tmp_path, 4).trials, tmp_path / "trials.jsonl"
    journal.write_bytes(journal.read_bytes()[:-cut])
    with warnings.catch_warnings(record=True, action="always") as warned:
        resumed = tune(tmp_path, 6).trials
        assert tune(tmp_path, 6).trials == resumed
    assert (resumed[:kept], len(resumed)) == (trials[:kept], 6)
    assert ["line 4: it is torn" in str(warning.message) for warning in warned] == [True] * (4 - kept)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda entry: [], "list indices"),
        (lambda entry: {}, "it lacks"),
        (lambda entry: entry | {"format": 2}, "its format is 2"),
        (lambda entry: entry | {"task": "0" * 32}, "another task|no record of this task"),
        (lambda entry: entry | {"trial": entry["trial"] | {"seconds": -1}}, "neither a time nor an error"),
    ],
)
def test_a_foreign_line_is_skipped_and_the_rest_is_kept(tmp_path, cache, change, cause):
    session = tune(tmp_path, 4)
    for path in (tmp_path / "trials.jsonl", *(cache / "records").iterdir()):
        entry = json.loads(path.read_text().splitlines()[0])
        entry["trial"]["seconds"] = 1e-9
        path.write_text(f"{path.read_text()}{json.dumps(change(entry))}\n")
    for options in ({}, {"work_dir": tmp_path}):
        with pytest.warns(UserWarning, match=f"skipping 1 of .*({cause})"):
            text = sdtvm.build("spmv", mixed(), target="llvm", **options).explain()
        assert f"at {session.seconds * 1e6:.3g} us a call" in text


@pytest.mark.parametrize("is_freed", [True, False])
def test_a_full_disk_loses_no_trial_and_spoils_nothing(tmp_path, is_freed):
    tune(tmp_path, 2)
    with files_capped_at((tmp_path / "trials.jsonl").stat().st_size + 99) as free:
        callbacks = [lambda session, _: is_freed and len(session.trials) == 5 and free()]
        with pytest.warns(UserWarning, match="cannot write to"):
            trials = tune(tmp_path, 6, callbacks=callbacks).trials
    assert len(trials) == 6
    with warnings.catch_warnings(action="error" if is_freed else "ignore"):
        assert tune(tmp_path, 1).trials == (trials if is_freed else trials[:2])


def test_a_cache_that_cannot_be_written_only_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with warnings.catch_warnings(record=True, action="always") as warned:
        session = tune(tmp_path / "run", 4)
        assert session.build().plan == session.best
    assert {str(warning.message)[:25] for warning in warned} == {"cannot write to the cache"}
    assert len((tmp_path / "run" / "trials.jsonl").read_text().splitlines()) == 4


def test_another_tasks_folder_is_refused_by_name(tmp_path):
    tune(tmp_path, 2)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(sdtvm.InputError, match="another task's: its dtype is 'float32', not 'float64'; pass"):
        tune(tmp_path, 4, dtype="float64")
    with pytest.raises(sdtvm.InputError, match=f"{tmp_path} is another task's: its pattern is"):
        fake_tune("spmv", even(), work_dir=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "has format 2.* upgrade"), ("{", "is damaged")]
)
def test_a_newer_or_damaged_folder_is_refused(tmp_path, text, message):
    trials = tune(tmp_path, 2).trials
    (tmp_path / "session.json").write_text(text)
    with pytest.raises(sdtvm.InputError, match=message):
        tune(tmp_path, 4)
    (tmp_path / "session.json").unlink()
    assert tune(tmp_path, 2).trials == trials


def test_a_record_serves_only_its_own_task(monkeypatch):
    tune(None, 4)
    moved = mixed().copy()
    moved.indices[0] = (moved.indices[0] + 1) % moved.shape[1]
    assert is_tuned(A=2 * mixed())
    assert not is_tuned(A=moved)
    assert not any(
        is_tuned(**option) for option in ({"dtype": "float64"}, {"epilogue": "relu"}, {"op": "spmm"})
    )
    monkeypatch.setattr("sdtvm.task.limits_of", lambda *place: replace(limits_of(*place), model="another"))
    assert not is_tuned()


def test_a_users_operator_is_known_by_its_formula():
    def named_alike(combine, identity):
        return sdtvm.Operator("mine", term=lambda a, x: a + x, combine=combine, identity=identity)

    fake_tune(named_alike(T.min, math.inf), mixed(), max_trials=2)
    assert is_tuned(named_alike(T.min, math.inf))
    assert not is_tuned(named_alike(T.max, -math.inf))


def test_a_new_version_of_a_strategy_is_measured_again(tmp_path, monkeypatch):
    tune(tmp_path, 3, strategy="lanes")
    monkeypatch.setattr(type(find("lanes")), "version", 99)
    with pytest.warns(UserWarning, match="lanes, has changed since"):
        assert not is_tuned(strategy="lanes")
    with pytest.warns(UserWarning, match="lanes, has changed since"):
        tune(tmp_path, 3, strategy="lanes", runner=(runner := FakeRunner()))
    assert len(runner.jobs) == 3
    with warnings.catch_warnings(action="error"):
        assert is_tuned(strategy="lanes")


def test_an_edited_strategy_file_is_another_version(tmp_path):
    path, text = tmp_path / "mine.py", (LIBRARY / "row_split.py").read_text().replace('"row_split"', '"mine"')
    path.write_text(text)
    sdtvm.strategy.load(path)
    try:
        tune(None, 2, strategy="mine")
        assert is_tuned(strategy="mine")
        path.write_text(text + "\n# edited")
        sdtvm.strategy.load(path)
        with pytest.warns(UserWarning, match="mine, has changed since"):
            assert not is_tuned(strategy="mine")
    finally:
        sdtvm.strategy.unload("mine")


def test_the_fastest_of_several_sessions_is_kept():
    best = tune_past_the_untuned_plan(None).best
    assert fake_tune("spmv", mixed(), lambda *job: 2 * arbitrary_seconds(*job), max_trials=1).best != best
    assert sdtvm.build("spmv", mixed(), target="llvm").plan == best


def test_a_recorded_plan_that_a_later_session_finds_wrong_is_dropped():
    wrong = tune(None, 3).best
    later = fake_tune("spmv", mixed(), lambda _, plan: None if plan == wrong else 1.0, max_trials=3)
    assert sdtvm.build("spmv", mixed(), target="llvm").plan == later.best != wrong


def test_a_machine_with_no_gpu_builds_from_a_folder_that_was_tuned_on_one(tmp_path, monkeypatch):
    class Elsewhere(FakeRunner):
        def locate(self, task, target):
            return replace(task, remote=replace(HOPPER, model="a distant GPU"))

    options = {"target": "cuda -arch=sm_90"}
    tune(tmp_path, 4, runner=Elsewhere(), **options)
    monkeypatch.setattr("sdtvm.task.limits_of", lambda *_: assumed_limits("sm_90"))
    assert is_tuned(work_dir=tmp_path, **options)
    assert not is_tuned(**options)
    monkeypatch.setattr("sdtvm.task.limits_of", lambda *_: replace(HOPPER, model="a near GPU"))
    with pytest.raises(sdtvm.InputError, match="its device is 'a distant GPU"):
        is_tuned(work_dir=tmp_path, **options)
