"""The commands delete and replace only what sdtvm wrote."""

import json
import shutil
from unittest.mock import patch

import pytest
from scipy import sparse

import sdtvm
from sdtvm.cost_model.weights import SHIPPED
from sdtvm.llm.proposal import Proposal
from sdtvm.llm.transcript import Transcript
from sdtvm.ops import operator
from sdtvm.storage.cache import Folder
from sdtvm.strategy import loader
from sdtvm.testing.awkward import even
from tests.support.command import as_json, invoke
from tests.support.parts import fake_tune
from tests.support.processes import ROOT
from tests.support.proposals import plain, reply

MINE = "from sdtvm.strategy import *\nclass Mine(refinement_of('row_split')): name = 'mine'\n"
MADE_AGAIN = {"binaries", "operators", "keyed", "plans"}
LIKE_OURS = ["my_op.py", "a" * 64, "b" * 32 + ".jsonl", "sm_90.npz", "idea_0123abcd.py", "sub/" + "c" * 64]


@pytest.fixture
def folder(tmp_path, monkeypatch, own_keys):
    """A cache with no links. What a test adopts is forgotten after it."""
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "mine.py").write_text(MINE)
    with patch.dict(loader._library()):
        yield tmp_path / "cache"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_clear_removes_what_list_counts_and_nothing_of_the_users(folder, tmp_path):
    operator._trace.cache_clear()
    sdtvm.build("spmv", even(), target="llvm")
    fake_tune("spmv", even(), max_trials=2).build()
    sdtvm.strategy.adopt(tmp_path / "mine.py")
    shutil.copytree(SHIPPED, folder / "weights")
    winner = Proposal.parse(reply(plain()), "m")
    (folder / "accepted").mkdir()
    (folder / "accepted" / f"{winner.name}.py").write_text(winner.file_text)
    (folder / "accepted" / f"{winner.name}.jsonl").write_bytes(Transcript("d" * 32, None).to_bytes())
    ours = files_in(folder)
    for kind in Folder:
        (folder / kind / "sub").mkdir()
        for name in LIKE_OURS:
            (folder / kind / name).write_text('{"format": "mine"}\n')
        sparse.save_npz(folder / kind / "matrix.npz", sparse.coo_array(even()))
        one = next(path for path in ours if path.parent.name == kind)
        shutil.copy(one, folder / kind / "my backup")
    (folder / "strategies" / "original.py").write_text(MINE)
    (folder / "strategies" / "edited.py").write_bytes(b"# better\n" + ours[folder / "strategies" / "mine.py"])
    theirs = {path: content for path, content in files_in(folder).items() if path not in ours}

    held = as_json("cache", "list")["holds"]
    assert sum(size["bytes"] for size in held.values()) == sum(map(len, ours.values()))
    assert as_json("cache", "clear")["removed"] == {kind: held[kind] for kind in MADE_AGAIN}
    assert {path.parent.name for path in ours if not path.exists()} == MADE_AGAIN
    with pytest.raises(sdtvm.InputError, match="holds no 'letters'"):
        invoke("cache", "clear", "records", "letters")
    assert "8 more, not known to be sdtvm's, are left alone" in invoke("cache", "clear", *Folder)
    assert files_in(folder) == theirs


def test_a_link_stops_clear_before_anything_is_removed(cache):
    fake_tune("spmv", even(), max_trials=2)
    with pytest.raises(sdtvm.InputError, match="binaries is a link"):
        invoke("cache", "clear", "records", "binaries")
    assert len(list((cache / "records").iterdir())) == 1


def test_adopt_replaces_only_its_own_copy(folder, tmp_path):
    file = tmp_path / "mine.py"
    copy = sdtvm.strategy.adopt(file)
    file.write_text(MINE + "# second\n")
    sdtvm.strategy.adopt(file)
    loader._loaded.clear()
    assert loader.file_of("mine").text == file.read_text()

    copy.write_text(edited := copy.read_text().replace("second", "third"))
    with pytest.raises(sdtvm.InputError, match=r"was edited.*move or delete it"):
        sdtvm.strategy.adopt(file)
    assert (sdtvm.strategy.adopt(copy), copy.read_text()) == (copy, edited)


def test_adopting_again_marks_a_copy_but_never_the_original(folder, tmp_path):
    (folder / "strategies").mkdir(parents=True)
    (copy := folder / "strategies" / "mine.py").write_text(MINE)
    for source, is_kept in ((copy, True), (tmp_path / "mine.py", False)):
        sdtvm.strategy.adopt(source)
        invoke("cache", "clear", "strategies")
        assert copy.exists() == is_kept


def test_a_copy_without_a_mark_is_loaded_too(folder):
    (folder / "strategies").mkdir(parents=True)
    (folder / "strategies" / "mine.py").write_text(MINE)
    loader._loaded.clear()
    assert loader.file_of("mine").text == MINE


def test_train_replaces_only_weights(tmp_path, monkeypatch):
    from sdtvm.cost_model.weights import Weights

    monkeypatch.setattr("sdtvm.cost_model.training.train", lambda _: Weights.load(SHIPPED / "cpu.npz"))
    sparse.save_npz(out := tmp_path / "graph.npz", even())
    command, before = ("train", ROOT / "measurements" / "cpu.jsonl.xz", "--out", out), out.read_bytes()
    with pytest.raises(sdtvm.InputError, match="is not a file of sdtvm's weights"):
        invoke(*command)
    assert out.read_bytes() == before
    invoke(*command, "--overwrite")
    assert as_json(*command)["trained_on"] == Weights.load(out).trained_on


@pytest.mark.parametrize("text", [json.dumps({"id": 1}) + "\n", "notes with no newline"])
def test_collect_adds_to_no_file_of_the_users(tmp_path, text):
    (out := tmp_path / "data.jsonl").write_text(text)
    with pytest.raises(sdtvm.InputError, match="holds lines that are not sdtvm's"):
        invoke("collect", out, "--target", "llvm", "--timeout", 0)
    assert out.read_text() == text
