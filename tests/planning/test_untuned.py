"""The models' pick is cached, under all that it depends on."""

import shutil
from unittest.mock import patch

import pytest

import sdtvm
from sdtvm.cost_model.weights import SHIPPED, own_weights_path
from sdtvm.planning.choice import choose
from sdtvm.planning.planner import first_plan
from sdtvm.storage.cache import Folder
from sdtvm.storage.derived import MOST_ENTRIES
from sdtvm.strategy import loader
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed, with_lengths
from tests.support.parts import fake_tune

pytestmark = pytest.mark.usefixtures("own_keys")


def task_of(A=None, op="spmm", **options):
    return make_task(op, mixed() if A is None else A, **{"target": "llvm"} | options)[0]


def is_planned(task):
    choose(task)
    return "features" in vars(task)


def test_each_task_is_planned_once():
    cases = [
        {},
        {"A": even()},
        {"A": mixed().tocsc()},
        {"op": "sddmm"},
        {"k": 8},
        {"epilogue": "relu"},
        {"strategy": "lanes"},
        {"memory_limit": 1 << 30},
        {"target": "cuda -arch=sm_90"},
    ]
    assert all(is_planned(task_of(**case)) for case in cases)
    for task in (task_of(**case) for case in cases):
        assert not is_planned(task)
        assert choose(task).plan == first_plan(task)


def test_new_weights_and_new_strategies_are_heard(tmp_path):
    choose(task_of())
    (path := own_weights_path(task_of().limits)).parent.mkdir()
    shutil.copy(SHIPPED / "cpu.npz", path)
    assert [is_planned(task_of()), is_planned(task_of())] == [True, False]
    for head in ("SELF_CONTAINED = True", ""):
        (tmp_path / "mine.py").write_text(
            f"from sdtvm.strategy import refinement_of\n{head}\nclass Mine(refinement_of('lanes')):\n"
            "    name = 'mine'\n    def promise(self, task): return 100\n"
        )
        with patch.dict(loader._library()):
            sdtvm.strategy.load(tmp_path / "mine.py")
            assert choose(task_of()).plan.strategy == "mine"
            assert is_planned(task_of()) == (not head)
    assert choose(task_of()).plan.strategy != "mine"


def test_a_high_promise_overrules_the_models_but_not_the_search(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from sdtvm.strategy import refinement_of\nclass Mine(refinement_of('lanes')):\n"
        "    name = 'mine'\n    def promise(self, task): return 100\n"
    )
    with patch.dict(loader._library()):
        sdtvm.strategy.load(tmp_path / "mine.py")
        f = sdtvm.build("spmv", even(), target="llvm")
        assert "mine has a promise of" in f.explain()
        session = fake_tune("spmv", even(), target="llvm", max_trials=4, reorder=False)
        session.report(page := tmp_path / "report.html")
    assert "mine has a promise of" in page.read_text(encoding="utf-8")
    assert session.trials[0].plan == f.plan
    assert len({trial.plan.strategy for trial in session.trials}) > 1


def test_a_record_wins_and_a_cached_pick_is_explained():
    first, again = (sdtvm.build("spmv", even(), target="llvm").explain() for _ in range(2))
    assert again == first
    assert "picked by the models" in again
    fake_tune("spmv", even(), target="llvm", max_trials=2)
    assert choose(task_of(even(), "spmv")).origin == "tuned"


def test_ever_new_patterns_leave_few_entries_and_the_users_files(own_keys):
    (own_keys / "plans").mkdir()
    (theirs := own_keys / "plans" / ("a" * 64)).write_text("mine")
    with patch.dict(MOST_ENTRIES, {Folder.PLANS: 6}):
        for rows in range(1, 16):
            choose(task_of(with_lengths([2] * rows, 9), strategy="row_split"))
    assert 3 <= len(list(theirs.parent.iterdir())) <= 6
    assert theirs.exists()
