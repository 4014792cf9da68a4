"""What a session chooses to measure, and how it keeps to its budget."""

import io
import time
from collections import Counter
from dataclasses import replace

import pytest

import sdtvm
from sdtvm.compiler.jobs import compilations
from sdtvm.compiler.machine_code import identity, resources
from sdtvm.cost_model.encoding import settings_of
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed
from sdtvm.tuning.mutation import neighbours
from tests.support.parts import FakeBuilder, FakeRunner, arbitrary_seconds, fake_tune

GPU = {"target": "cuda -arch=sm_90", "reorder": False}


def test_branches_start_level_and_the_fast_and_correct_get_more():
    opening = [trial.plan.strategy for trial in fake_tune("spmm", mixed(), max_trials=3, **GPU).trials]
    assert len(set(opening)) == 3
    times = dict(zip(opening, (None, 1.5, 1.0), strict=True))
    session = fake_tune("spmm", mixed(), lambda _, plan: times.get(plan.strategy, 3), max_trials=24, **GPU)
    counts = Counter(trial.plan.strategy for trial in session.trials)
    assert counts[opening[2]] > 12 > 4 > max(counts[opening[0]], counts[opening[1]])
    assert len(counts) > 3


@pytest.mark.slow
def test_a_neighbour_of_the_best_is_tried_though_no_strategy_lists_it():
    listed = set(sdtvm.plans("spmm", mixed(), **GPU))
    trials = fake_tune("spmm", mixed(), max_trials=64, **GPU).trials
    mutants = [number for number, trial in enumerate(trials) if trial.plan not in listed]
    assert mutants
    for number in mutants:
        parents = (neighbours(trial.plan, listed) for trial in trials[:number])
        assert any(trials[number].plan in children for children in parents)


def test_a_neighbour_differs_in_one_choice():
    plan, *others = sdtvm.plans("spmm", mixed(), strategy="hybrid", **GPU)
    own, tile = settings_of(plan).items(), {"column_lanes", "vector", "repeats"}
    changes = [{name for name, _ in settings_of(mutant).items() - own} for mutant in neighbours(plan, others)]
    assert len(changes) > 8
    assert all(len(names) == 1 or (names and names <= tile) for names in changes)


def test_twins_are_timed_once_even_after_a_resume(tmp_path):
    options = {"strategy": "lanes", "work_dir": tmp_path, **GPU}
    fake_tune("spmm", mixed(), max_trials=5, builder=FakeBuilder(lambda _: b""), **options)
    session = fake_tune(
        "spmm", mixed(), max_trials=999, builder=(same := FakeBuilder(lambda _: b"")), **options
    )
    packings = {(t.plan.representation, t.plan.schedule, t.plan.hardware.batch) for t in session.trials}
    assert len(packings) == len(session.trials) < len(same.plans)


def test_a_register_cap_that_is_not_reached_makes_a_twin():
    task = make_task("spmv", mixed(), **GPU)[0]
    plan = sdtvm.plans("spmv", mixed(), strategy="lanes", **GPU)[0]
    plans = [replace(plan, hardware=replace(plan.hardware, batch=8, max_registers=n)) for n in (24, 128, 160)]
    binaries = [compile_it() for compile_it in compilations(task, plans)]
    tight, loose, looser = map(identity, plans, binaries)
    assert tight != loose == looser
    assert resources(binaries[0]).registers == 24 < resources(binaries[1]).registers


@pytest.mark.parametrize("log", ["Used 30 registers, 200 bytes spill stores", "Used 9999 registers"])
def test_a_candidate_that_is_short_of_registers_is_not_measured(log):
    builder = FakeBuilder(log=lambda plan: log * (plan.hardware.batch != 4))
    trials = fake_tune("spmm", mixed(), max_trials=40, builder=builder, **GPU).trials
    assert len(trials) == 40 < len(builder.plans)
    assert {trial.plan.hardware.batch for trial in trials[1:]} == {4}


def test_a_candidate_is_told_when_it_is_hopeless():
    runner = FakeRunner()
    trials = fake_tune("spmv", mixed(), max_trials=6, runner=runner).trials
    bests = [min(trial.seconds for trial in trials[:count]) for count in range(1, 6)]
    assert [job.cutoff for job in runner.jobs] == [None, *(1.5 * best for best in bests)]


def test_the_cost_model_and_the_database_can_be_replaced():
    class Widest(sdtvm.CostModel):
        def predict(self, space, plans):
            return [plan.schedule.slots * space.features(False)["rows"] for plan in plans]

        def update(self, space, seconds):
            self.known = len(seconds)

    class Listed(sdtvm.Database, list):
        def trials(self, task):
            return self

        def commit(self, task, trial):
            self.append(trial)

    options = {"cost_model": Widest(), "database": Listed(), "strategy": "lanes", **GPU}
    first = fake_tune("spmv", mixed(), max_trials=5, **options)
    assert first.trials[0].plan.schedule.slots == max(t.plan.schedule.slots for t in first.trials) == 512
    second = fake_tune("spmv", mixed(), max_trials=6, **options)
    assert options["database"] == second.trials == [*first.trials, second.trials[5]]
    assert options["cost_model"].known == 5


def test_a_callback_sees_each_trial_and_can_stop_the_session():
    seen = []
    callbacks = [lambda _, trial: seen.append(trial), lambda session, _: len(seen) == 5 and session.stop()]
    assert fake_tune("spmv", mixed(), callbacks=callbacks).trials == seen
    assert len(seen) == 5


@pytest.mark.parametrize(("timeout", "trials"), [(0, 1), (250, 3), (550, 6)])
def test_no_candidate_is_begun_after_the_timeout(monkeypatch, timeout, trials):
    runner, now = FakeRunner(), time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 100 * len(runner.jobs))
    session = fake_tune("spmv", mixed(), runner=runner, timeout=timeout)
    assert [round(trial.spent, -2) for trial in session.trials] == [100] * trials


def test_a_session_ends_when_the_plans_do():
    options = {"strategy": "row_split", "target": "llvm"}
    tried = [trial.plan for trial in fake_tune("spmv", even(), max_trials=10**6, **options).trials]
    assert len(tried) == len(set(tried))
    assert set(tried) >= set(sdtvm.plans("spmv", even(), **options))


def test_a_session_with_no_survivor_lists_the_errors():
    with pytest.raises(sdtvm.TuningError, match=r"all \d+ candidates failed:\n  \w+\(.*\): check: wrong"):
        fake_tune("spmv", mixed(), lambda *_: None, max_trials=10**6)


def test_a_task_that_cannot_be_set_up_says_why_and_spares_the_others():
    class Cramped(FakeRunner):
        def prepare(self, task):
            if task.k > 1:
                raise sdtvm.TuningError("no room for X")

    workloads = [sdtvm.Workload("spmm", mixed(), k=k, **GPU) for k in (2, 1)]
    with pytest.warns(UserWarning, match="for workload 0, no room for X"):
        sessions = sdtvm.tune_all(workloads, max_trials=6, builder=FakeBuilder(), runner=Cramped())
    assert [len(session.trials) for session in sessions] == [0, 6]


def test_tasks_share_a_budget_by_their_part_of_the_time(tmp_path):
    def seconds(task, plan):
        return {1: 1e-5, 2: 1e-5, 3: 4e-5}.get(task.k)

    workloads = [
        sdtvm.Workload("spmm", mixed(), k=k, calls=calls, **GPU) for k, calls in enumerate((1, 2, 1, 9), 1)
    ]
    options = {"builder": FakeBuilder(), "runner": FakeRunner(seconds), "work_dir": tmp_path}
    for budget in (4, 74):
        with pytest.warns(UserWarning, match=r"for workload 3, all \d candidates failed"):
            sessions = sdtvm.tune_all(workloads, max_trials=budget, **options)
        assert sum(len(session.trials) for session in sessions) == budget
    assert [len(session.trials) for session in sessions[:3]] == pytest.approx([10, 20, 40], abs=6)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_progress_bar_shows_only_on_a_terminal(monkeypatch, capsys, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    session = fake_tune("spmv", mixed(), arbitrary_seconds, max_trials=5)
    shown = f"5/5 trials, best {session.seconds * 1e6:.3g} us, 0 s left"
    assert shown in screen.getvalue() if is_terminal else not screen.getvalue()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_trials": 0}, "at least 1"),
        ({"timeout": "1m"}, "seconds"),
        ({"work_dir": 3}, "work_dir must be a path"),
        ({"work_dir": __file__}, "cannot use .* as a work folder"),
        ({"rpc": "127.0.0.1:9190"}, "host:port/key"),
        ({"rpc": "127.0.0.1:9190/gpu", "runner": FakeRunner()}, "rpc and runner"),
        ({"builder": print}, "builder must be an sdtvm.Builder"),
        ({"callbacks": print}, "callbacks must be a list of functions"),
        ({"max_trial": 3}, "unknown option 'max_trial'.* max_trials"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.tune("spmv", mixed(), **options)
