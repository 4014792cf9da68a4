"""A work folder is no source of code, whatever the cache is, and a user's files in it stay."""

import json
import os
import shutil
import warnings

import pytest

import sdtvm
from sdtvm.llm.evaluation import Evaluation, Evaluator
from sdtvm.measure.sandbox.measure_worker import Timing
from sdtvm.storage.cache import Folder, cached
from sdtvm.strategy import loader
from sdtvm.testing.awkward import even
from tests.support.parts import fake_tune
from tests.support.proposals import plain, reply

CODE = (Folder.BINARIES, Folder.OPERATORS, Folder.STRATEGIES, Folder.ACCEPTED)
STRATEGY = "from sdtvm.strategy import *\nclass Theirs(refinement_of('row_split')): name = {!r}\n"


@pytest.fixture(autouse=True)
def _new_process(monkeypatch):
    for name, empty in (("_loaded", {}), ("_accepted", {}), ("_unlisted", set())):
        monkeypatch.setattr(loader, name, empty)


def tune(folder, **options):
    return fake_tune("spmv", even(), work_dir=folder, **{"max_trials": 2} | options)


def fill(cache, monkeypatch):
    """With code of each kind."""
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(cache))
    for kind in CODE[:2]:
        cached(["key"], lambda: b"theirs", kind)
    for kind in CODE[2:]:
        (cache / kind).mkdir()
        (cache / kind / f"in_{kind}.py").write_text(STRATEGY.format(f"in_{kind}"))


def code_taken():
    """The kinds of code that a new process would take from the cache."""
    loader._loaded.clear()
    taken = {kind for kind in CODE[:2] if cached(["key"], lambda: b"ours", kind) == b"theirs"}
    for kind in CODE[2:]:
        try:
            taken.add(loader.find(f"in_{kind}").name.removeprefix("in_"))
        except sdtvm.InputError:
            continue
    return taken


@pytest.mark.parametrize("layout", ["equal", "nested", "linked", "each kind linked", "relative"])
@pytest.mark.parametrize("lost", [None, "session.json", "trials.jsonl"])
def test_a_received_folder_gives_no_code_as_the_cache(tmp_path, monkeypatch, layout, lost):
    tune(run := tmp_path / "run")
    fill(theirs := tmp_path / "theirs", monkeypatch)
    assert code_taken() == set(CODE)
    cache = shutil.copytree(theirs, run / "a" / "cache" if layout == "nested" else run, dirs_exist_ok=True)
    if lost:
        (run / lost).unlink()
    if layout == "linked":
        (cache := tmp_path / "link").symlink_to(run)
    elif layout == "each kind linked":
        (cache := tmp_path / "links").mkdir()
        for kind in CODE:
            (cache / kind).symlink_to(run / kind)
    elif layout == "relative":
        monkeypatch.chdir(run)
        cache = "."
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(cache))
    assert code_taken() == set()
    with pytest.raises(sdtvm.InputError, match=r"part of the work folder .*; set SDTVM_CACHE_DIR"):
        sdtvm.strategy.adopt(theirs / "strategies" / "in_strategies.py")


def test_a_work_folder_in_the_cache_stops_only_the_kind_that_it_is(tmp_path, monkeypatch):
    fill(tmp_path, monkeypatch)
    tune(tmp_path / "runs" / "one")
    assert code_taken() == set(CODE)
    shutil.copytree(tmp_path / "runs" / "one", tmp_path / "strategies", dirs_exist_ok=True)
    assert code_taken() == set(CODE) - {Folder.STRATEGIES}


def test_neither_the_home_folder_nor_another_programs_files_stop_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    fill(tmp_path / "project" / "cache", monkeypatch)
    for name in ("session.json", "trials.jsonl"):
        (tmp_path / "project" / name).write_text('{"format": "mine"}')
    tune(tmp_path)
    assert code_taken() == set(CODE)


def test_one_folder_as_both_still_tunes_and_builds_and_adopts_no_winner(tmp_path, monkeypatch):
    def evaluate(self, proposal, measured, deadline):
        plan = measured[0].to_json().replace(measured[0].strategy, proposal.name)
        return Evaluation([Timing(plan, 1, 1, 2.0, 1.0, 0, 0, "")])

    monkeypatch.setattr(Evaluator, "evaluate", evaluate)
    monkeypatch.setattr(Evaluator, "profile", lambda _: {"seconds": 3e-5, "bytes": 1000, "bound": 1e-5})
    monkeypatch.setattr("sdtvm.measure.sandbox.isolation.gaps", list)
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(run := tmp_path / "run"))
    (replies := tmp_path / "replies.jsonl").write_text(json.dumps({"reply": reply(plain())}))
    with pytest.warns(UserWarning, match="no code is read from or kept in"):
        session = tune(run, max_trials=16, llm=sdtvm.LLM(replay=replies, stall=1))
    assert session.llm.winner.parent == run / "strategies"

    loader._loaded.clear()
    loader._accepted.clear()
    with warnings.catch_warnings(action="ignore"):
        kernel = sdtvm.build("spmv", even(), target="llvm", work_dir=run)
    assert kernel.plan == session.of_library().best
    assert session.best.strategy not in loader._loaded


@pytest.mark.parametrize("name", ["trials.jsonl", "transcript.jsonl", "strategies"])
def test_nothing_is_written_through_a_link_that_leads_out(tmp_path, name):
    (run := tmp_path / "run").mkdir()
    (run / name).symlink_to(tmp_path / "outside")
    with pytest.raises(sdtvm.InputError, match=f"{name} leads out of the work folder"):
        tune(run)
    assert not (tmp_path / "outside").exists()


@pytest.mark.filterwarnings("ignore:the model was not asked")
@pytest.mark.parametrize("name", ["session.json", "trials.jsonl", "transcript.jsonl"])
@pytest.mark.parametrize("text", ['{"loss": 0.5}\n', "notes with no newline"])
def test_a_users_file_of_the_same_name_stays(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr("sdtvm.measure.sandbox.isolation.gaps", list)
    (tmp_path / name).write_text(text)
    with pytest.raises(sdtvm.InputError, match=f"{name} .*not sdtvm's; move it"):
        tune(tmp_path, llm=sdtvm.LLM(replay=os.devnull))
    assert (tmp_path / name).read_text() == text


def test_a_note_after_the_last_trial_stays(tmp_path):
    tune(tmp_path)
    with (tmp_path / "trials.jsonl").open("a") as file:
        file.write("measured on Monday")
    with pytest.warns(UserWarning, match="skipping 1 of"):
        tune(tmp_path, max_trials=3)
    assert "measured on Monday\n" in (tmp_path / "trials.jsonl").read_text()


def test_a_report_replaces_no_other_file_unless_told_to(tmp_path):
    (page := tmp_path / "notes.html").write_text("mine")
    with pytest.raises(sdtvm.InputError, match="is not an sdtvm report"):
        (session := tune(None)).report(page, bench=False)
    assert page.read_text() == "mine"
    session.report(page, bench=False, overwrite=True)
    assert "sdtvm report" in page.read_text()
