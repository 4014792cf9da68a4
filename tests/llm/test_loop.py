"""When the model is asked, what it is told, and what becomes of a winner."""

import json
import re
import shutil
import subprocess
import sys
import warnings

import pytest

import sdtvm
from sdtvm.llm.evaluation import Evaluation, Evaluator
from sdtvm.llm.proposal import Proposal
from sdtvm.measure.sandbox.measure_worker import Timing
from sdtvm.strategy import loader
from sdtvm.testing.awkward import even, mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.parts import FakeBuilder, FakeRunner, fake_tune
from tests.support.processes import python, script
from tests.support.proposals import by_rows, plain, reply

TASK = {"target": "llvm", "k": 4, "strategy": "slow"}


@pytest.fixture
def judged(monkeypatch, unprofiled):
    """In place of a trial: a proposal's code is its speedup, and maybe the share of turns that it won."""

    def evaluate(self, proposal, measured, deadline):
        plan = measured[0].to_json().replace(measured[0].strategy, proposal.name)
        speedup, _, won = proposal.code.partition(" ")
        return Evaluation([Timing(plan, 1, 1, float(speedup), float(won or 1), 0, 0, "")] * 2)

    monkeypatch.setattr(Evaluator, "evaluate", evaluate)


def free_places(session):
    return [place for place, trial in enumerate(session.trials) if trial.proposal]


def speedups(*numbers):
    return [reply(str(number), idea=str(place)) for place, number in enumerate(numbers)]


def test_the_model_is_not_asked_while_trials_gain(server, judged):
    times = (0.9**n for n in range(100))
    with pytest.warns(UserWarning, match="the model was not asked: .* 8 trials in a row"):
        fake_tune("spmm", mixed(), lambda *_: next(times), max_trials=24, llm="m")
    assert server.requests == []


def test_it_is_asked_at_the_stall_and_a_slow_branch_earns_no_more(server, judged):
    server.script = speedups(*[0.5] * 8)
    session = fake_tune("spmm", mixed(), lambda *_: 1e-5, max_trials=32, llm="m")
    assert free_places(session) == [12, 13, 14, 15]
    assert len(session.trials) == 32


def test_a_fast_branch_earns_more(server, judged):
    server.script = speedups(*[1.5] * 9)
    session = fake_tune("spmm", mixed(), lambda *_: 1e-5, max_trials=32, llm="m")
    assert free_places(session) == list(range(12, 20))
    assert session.seconds == pytest.approx(1e-5 / 1.5)


def test_it_is_asked_when_the_plans_are_used_up(server, judged, slow):
    server.script = speedups(*[0.5] * 9)
    assert free_places(fake_tune("spmm", even(), max_trials=7, llm="m", **TASK)) == [1, 2, 3, 4, 5, 6]


def test_a_gain_within_noise_wins_nothing(server, judged, slow, cache):
    server.script = speedups(1.04, 1.2, 1.23)
    session = fake_tune("spmm", even(), llm=sdtvm.LLM("m", rounds=3), **TASK)
    assert [round_.is_accepted for round_ in session.llm.rounds] == [False, True, False]
    assert session.best_trial is session.trials[2]
    assert list(cache.glob("accepted/*.py")) == [session.llm.winner]


def test_nor_does_a_gain_in_too_few_turns(server, judged, slow):
    server.script = speedups(f"1.3 {11 / 15}", f"1.3 {12 / 15}")
    session = fake_tune("spmm", even(), llm=sdtvm.LLM("m", rounds=2), **TASK)
    assert [round_.is_accepted for round_ in session.llm.rounds] == [False, True]
    assert "won 73% of its turns" in session.llm.rounds[0].feedback


def test_a_replay_into_a_used_folder_tries_what_is_new(judged, slow, tmp_path):
    first, second, third = (json.dumps({"reply": text}) for text in speedups(0.5, 0.6, 0.7))
    for lines in ([first, second], [third, first]):
        (replies := tmp_path / "replies.jsonl").write_text("\n".join(lines))
        session = fake_tune("spmm", even(), llm=sdtvm.LLM(replay=replies), work_dir=tmp_path / "run", **TASK)
    assert [round_.speedup for round_ in session.llm.rounds] == [0.5, 0.6, 0.7]


def test_a_replayed_line_must_be_an_object(judged, slow, tmp_path):
    (replies := tmp_path / "replies.jsonl").write_text("5\n")
    with pytest.warns(UserWarning, match="line 1: it is no JSON object"):
        fake_tune("spmm", even(), llm=sdtvm.LLM(replay=replies), **TASK)


@pytest.mark.parametrize("method", ["promise", "plans", "require_fit"])
def test_a_model_written_strategy_that_raises_has_only_refused(tmp_path, method):
    code = plain(body=f"def {method}(self, *_): assert False")
    (file := tmp_path / "mine.py").write_text(Proposal.parse(reply(code), "m").file_text)
    name = sdtvm.strategy.load(file).name
    assert name not in {plan.strategy for plan in sdtvm.plans("spmv", even(), target="llvm")}
    assert sdtvm.build("spmv", even(), target="llvm").plan.strategy != name


def test_a_work_folder_resumes_the_conversation(server, judged, slow, tmp_path):
    server.script = speedups(0.5, 0.6, 0.7)
    for rounds in (2, 3, 3):
        session = fake_tune(
            "spmm", even(), llm=sdtvm.LLM("m", rounds=rounds), work_dir=tmp_path / "run", **TASK
        )
    assert [round_.speedup for round_ in session.llm.rounds] == [0.5, 0.6, 0.7]
    assert (len(server.requests), len(session.trials)) == (3, 4)
    assert server.requests[2]["messages"][:4] == server.requests[1]["messages"]


def test_each_task_has_a_conversation_of_its_own(server, judged, slow, tmp_path):
    server.script = speedups(0.5, 0.6)

    def tune(llm, **options):
        workloads = [sdtvm.Workload("spmm", A, **TASK) for A in (even(), mixed())]
        sessions = sdtvm.tune_all(workloads, llm=llm, builder=FakeBuilder(), runner=FakeRunner(), **options)
        return [[round_.speedup for round_ in session.llm.rounds] for session in sessions]

    live = tune(sdtvm.LLM("m", rounds=1), work_dir=tmp_path / "run")
    assert sorted(live) == [[0.5], [0.6]]
    assert tune(sdtvm.LLM(replay=tmp_path / "run" / "transcript.jsonl")) == live


def test_a_repeated_reply_is_not_tried_again(server, judged, slow):
    server.script = speedups(1.5)
    with pytest.warns(UserWarning, match="repeats an earlier one"):
        session = fake_tune("spmm", even(), llm=sdtvm.LLM("m", rounds=2), **TASK)
    assert session.best_trial is session.trials[1]


def test_a_sandbox_that_cannot_work_costs_no_token(server, slow):
    with pytest.warns(UserWarning, match="proposals cannot be tried here.*more than 1,000,000 bytes"):
        session = fake_tune("spmm", even(), llm=sdtvm.LLM("m", memory_bytes=1_000_000), **TASK)
    assert (server.requests, session.best.strategy) == ([], "slow")


MARKED = "import os\nif os.environ.get('MARK'): open(os.environ['MARK'], 'a').close()\n"


def forget():
    """As in a new process."""
    for name in [name for name in loader._loaded if name.startswith("mine_")]:
        loader.unload(name)
    loader._accepted.clear()


@pytest.mark.slow
def test_from_a_wrong_proposal_to_a_winner_that_lasts(server, slow, tmp_path, monkeypatch, cache):
    A, X, run, mark = even(), operand(even(), 4), tmp_path / "run", tmp_path / "mark"
    monkeypatch.setenv("MARK", str(mark))  # which no sandbox inherits
    wrong, right = (MARKED + by_rows(takes=takes) for takes in ("row < rows - 1", "row < rows"))
    server.script = [
        reply(wrong),
        "Here it is:\n```json\n" + reply(right, idea="One\nimport this") + "\n```",
        "?",
    ]
    with pytest.warns(UserWarning, match="not valid JSON"):
        session = sdtvm.tune("spmm", A, work_dir=run, llm=sdtvm.LLM("some-model", rounds=3), **TASK)

    told = [request["messages"][-1]["content"] for request in server.requests]
    assert "times the bound" in told[0]
    assert "It failed at the stage check" in told[1]
    assert "It is accepted" in told[2]
    assert not mark.exists()
    name, winner = session.best.strategy, session.llm.winner
    assert winner == run / "strategies" / f"{name}.py"
    assert winner.read_text().startswith(
        "# Model-written strategy, proposed by some-model.\n#\n# One import this\n"
    )
    *_, last = map(json.loads, winner.with_suffix(".jsonl").read_text().splitlines())
    final = last["timings"][-1]
    assert final["library_seconds"] / final["seconds"] == final["speedup"] > 1

    kernel = session.build()
    assert (kernel.plan, mark.exists()) == (session.best, True)
    assert "model-written" in kernel.explain()
    assert_same(kernel(X), reference(A, X))
    assert_same(kernel.rebind(mixed())(operand(A, 9)), reference(mixed(), operand(A, 9)))
    assert name not in {plan.strategy for plan in sdtvm.plans("spmm", mixed(), target="llvm")}

    # Later, with no model at hand.
    server.close()
    later = f"""
sys.modules["openai"] = None
import sdtvm
from sdtvm.testing.awkward import even
sdtvm.strategy.load({str(slow)!r})
sdtvm.build("spmm", even(), **{TASK!r}).export({str(tmp_path / "winner.sdtvm")!r})
"""
    with script(later) as process:
        assert process.wait() == 0

    # On another machine, the folder runs nothing until its file is loaded, and an export no Python at all.
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(tmp_path / "elsewhere"))
    forget()
    mark.unlink()
    for opening in (sdtvm.build, lambda *given, **named: sdtvm.tune(*given, **named).build()):
        with pytest.warns(UserWarning, match=f"not using the model-written strategy '{name}'"):
            assert opening("spmm", A, work_dir=run, **TASK).plan.strategy == "slow"
    exported = sdtvm.load(tmp_path / "winner.sdtvm")
    assert exported.plan == session.best
    assert_same(exported(X), reference(A, X))
    assert not mark.exists()
    sdtvm.strategy.load(winner)
    assert sdtvm.build("spmm", A, work_dir=run, **TASK).plan == session.best

    # Its transcript gives the same winner offline.
    forget()
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(cache))
    monkeypatch.setitem(sys.modules, "openai", None)
    replayed = fake_tune("spmm", A, llm=sdtvm.LLM(replay=winner.with_suffix(".jsonl")), **TASK)
    assert replayed.best == session.best
    assert [round_.is_replayed for round_ in replayed.llm.rounds] == [True, True]


@pytest.fixture
def won(slow, tmp_path, unprofiled):
    """A session whose winner gives other code once OTHERWISE is set."""
    rewrite = """def rewrite(self, func, plan, target):
        return func.with_body(ir.seq()) if "OTHERWISE" in os.environ else func"""
    (replies := tmp_path / "replies.jsonl").write_text(
        json.dumps({"reply": reply(plain("import os", body=rewrite))})
    )
    session = fake_tune("spmm", even(), llm=sdtvm.LLM(replay=replies), work_dir=tmp_path / "run", **TASK)
    assert session.best_trial.is_accepted
    return session


@pytest.mark.slow
def test_a_winner_that_is_not_as_it_was_checked_gives_way_to_the_library(won, monkeypatch, tmp_path, cache):
    def builds():
        return won.build(), *(
            sdtvm.build("spmm", even(), work_dir=w, **TASK) for w in (None, tmp_path / "run")
        )

    assert {kernel.plan for kernel in builds()} == {won.best}
    monkeypatch.setenv("OTHERWISE", "1")
    with pytest.warns(UserWarning, match="no longer gives the code that was checked") as caught:
        kernels = builds()
    assert len(caught) == 3
    assert {(kernel.plan.strategy, kernel._side.recipe.choice.origin) for kernel in kernels} == {
        ("slow", "tuned")
    }

    forget()
    shutil.rmtree(cache / "accepted")
    with pytest.warns(UserWarning, match="is gone or has changed"):
        assert sdtvm.build("spmm", even(), **TASK).plan.strategy == "slow"


def test_a_winner_whose_code_has_changed_comes_back_as_the_warning_says(unprofiled, monkeypatch, tmp_path):
    def evaluate(self, proposal, measured, deadline):
        plan = sdtvm.Plan(proposal.name, sdtvm.strategy.Settings(), sdtvm.strategy.Tiling(32))
        return Evaluation([Timing(plan.to_json(), 1, 1, 1e3, 1.0, 0, 0, "another release's")] * 2)

    monkeypatch.setattr(Evaluator, "evaluate", evaluate)
    (replies := tmp_path / "replies.jsonl").write_text(json.dumps({"reply": reply(by_rows())}))
    won = fake_tune("spmm", even(), lambda *_: 1e-5, llm=sdtvm.LLM(replay=replies, stall=1), k=4)
    with pytest.warns(UserWarning, match="no longer gives") as caught:
        sdtvm.build("spmm", even(), target="llvm", k=4)
    sdtvm.strategy.adopt(re.search("`sdtvm adopt (.*)`", str(caught[0].message))[1])
    fake_tune("spmm", even(), lambda _, plan: 1e-6 if plan == won.best else 1e-5, k=4)
    assert sdtvm.build("spmm", even(), target="llvm", k=4).plan == won.best


@pytest.mark.slow
def test_an_adopted_winner_is_tried_on_other_matrices_but_never_taken_untried(won):
    with python("-m", "sdtvm", "adopt", won.llm.winner, stdout=subprocess.PIPE) as command:
        assert "adopted as" in command.communicate()[0]
    loader._loaded.clear()
    name = won.best.strategy
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        type(loader.find(name)).promise = lambda *_: 1e9
        assert sdtvm.build("spmv", mixed(), target="llvm").plan.strategy != name
        type(loader.find(name)).promise = lambda *_: 1e-9
        assert name in {trial.plan.strategy for trial in fake_tune("spmv", mixed(), max_trials=4).trials}


def test_an_adopted_file_that_no_longer_loads_only_warns(cache):
    (cache / "strategies").mkdir()
    (cache / "strategies" / "old.py").write_text("import no_such_module")
    loader._loaded.clear()
    with pytest.warns(UserWarning, match="leaving out an adopted strategy: .*old.py"):
        assert sdtvm.plans("spmv", even(), target="llvm")
