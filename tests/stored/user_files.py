"""Samples of what users keep beside exports: trials, strategies, training data and checkpoints."""

import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp

import sdtvm
from sdtvm.cost_model.measurements import read_measurements
from sdtvm.cost_model.ranking import TreeModel
from sdtvm.cost_model.weights import Weights
from sdtvm.llm.transcript import Transcript
from sdtvm.tuning import collect
from tests.stored.samples import TARGETS, TASKS, TRIALS, matrix, on_one_processor, workloads
from tests.support.command import invoke
from tests.support.manual import page
from tests.support.proposals import SLOW, by_rows, reply

TASK = {"k": 8, "target": TARGETS["cpu"], "reorder": False}
REPLIES = "I have no idea.", reply(by_rows())
KEPT = "records", "strategies", "accepted"
"""The cache's folders that cannot be made again."""


def banded():
    """Even enough for the manual's plain ELL."""
    return sp.diags_array([1, 2, 3], offsets=[-7, 0, 1], shape=(61, 61), dtype=np.float32).tocsr()


def model(A, has_layer=True):
    import torch

    from sdtvm.torch import SparseMM

    parts = {"fixed": SparseMM(A, k=8, reduce="mean"), "trained": SparseMM(A, trainable=True)}
    if has_layer:
        linear = torch.nn.Linear(61, 61)
        linear.load_state_dict({"weight": torch.tensor(A.toarray()), "bias": torch.arange(61)})
        parts["layer"] = sdtvm.torch.SparseLinear.from_dense(linear, k=8)
    return torch.nn.ModuleDict(parts)


def scores(folder, weights):
    """Of the collected plans."""
    (task,) = read_measurements(folder / "collected.jsonl")
    return TreeModel(Weights.load(folder / weights)).predict(task, list(task.timings))


def write_strategies(scratch):
    """The manual's, each adopted and with a record."""
    for step in (step for step in page("strategies").steps if step.file_name):
        (file := scratch / step.file_name).write_text(step.text)
        sdtvm.tune("spmm", banded(), strategy=sdtvm.strategy.adopt(file).stem, max_trials=1, **TASK)


def write_rounds(folder, scratch):
    """One that fails and one that wins. Only the start of the prompt is kept, to save room."""

    def open_with(transcript, prompt, whole=Transcript.open_with):
        whole(transcript, [said | {"content": said["content"][:80]} for said in prompt])

    (scratch / "slow.py").write_text(SLOW)
    sdtvm.strategy.adopt(scratch / "slow.py")
    (replies := scratch / "replies.jsonl").write_text("\n".join(json.dumps({"reply": r}) for r in REPLIES))
    with patch.object(Transcript, "open_with", open_with):
        options = {"llm": sdtvm.LLM(replay=replies), "work_dir": folder / "rounds", "max_trials": 3}
        assert sdtvm.tune("spmm", matrix(), strategy="slow", **options, **TASK).llm.winner


def write_training(folder, scratch):
    sp.save_npz(scratch / "banded.npz", banded())
    with patch.multiple(collect, _CPU_TASKS=[{"mode": "whole"}], _RARER_TASKS=[{"mode": "whole"}]):
        options = "--matrices", scratch, "--no-generated", "--target", "llvm"
        invoke("collect", folder / "collected.jsonl", *options)
    invoke("train", folder / "collected.jsonl", "--out", folder / "trained.npz")
    (folder / "scores.json").write_text(json.dumps(scores(folder, "trained.npz").round(5).tolist()))


def write_checkpoints(folder):
    import torch

    saved = model(matrix())
    for part in saved.values():  # so that each is saved as it is in use
        part(torch.ones(61, 61, requires_grad=True)).sum().backward()
    torch.save(saved.state_dict(), folder / "state.pt")
    torch.save(saved, folder / "module.pt")
    program = torch.export.export(torch.nn.Sequential(*saved.values()), (torch.ones(61, 61),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names this machine's files
    program.example_inputs = None
    torch.export.save(program, folder / "program.pt2")


def user_files():
    """Their bytes, by name."""
    with tempfile.TemporaryDirectory() as top, patch.dict(os.environ, SDTVM_CACHE_DIR=f"{top}/scratch/cache"):
        folder, scratch = Path(top, "files"), Path(top, "scratch")
        folder.mkdir()
        scratch.mkdir()
        write_checkpoints(folder)
        write_training(folder, scratch)
        with on_one_processor():
            sdtvm.tune_all(workloads(), max_trials=TRIALS * len(TASKS), work_dir=folder / "work")
            (scratch / "cache/records").rename(folder / "records")
            write_strategies(scratch)
            write_rounds(folder, scratch)
        (folder / "cache").mkdir()
        for name in KEPT:
            (scratch / "cache" / name).rename(folder / "cache" / name)
        files = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}
