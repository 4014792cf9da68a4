"""What is sent."""

import csv
import inspect
import os
import sys

import numpy as np
import pytest

import sdtvm
from sdtvm.llm.reference import reference
from sdtvm.strategy.loader import file_of
from sdtvm.testing.awkward import even
from sdtvm.testing.awkward_pairs import square, with_values
from tests.support.parts import FakeRunner, fake_tune

pytestmark = pytest.mark.usefixtures("unprofiled")


@pytest.fixture
def prompt(tmp_path):
    def of(op, A, notes="", **options):
        (silence := tmp_path / "replies.jsonl").touch()
        llm = sdtvm.LLM(replay=silence, stall=1, notes=notes)
        session = fake_tune(op, A, llm=llm, max_trials=9, **options)
        system, user = session.llm.messages
        return session, system["content"], user["content"]

    return of


def test_it_holds_the_task_the_best_plans_and_the_best_strategy(prompt):
    session, _, text = prompt("spmm", even(), "The rival takes {20} us.", seconds=lambda *_: 2.5e-5, k=8)
    assert "## Notes\n\nThe rival takes {20} us." in text
    assert f"- 25 us: {session.best}" in text
    assert file_of(session.best.strategy).text.strip() in text
    assert "values[entry] * X[indices[entry], column]" in text
    assert "X: T.Buffer" in text
    assert all(f"- {name}: " in text for name in [*session.task.features, "cache_bytes"])
    assert "3.00 times the bound" in text


@pytest.mark.parametrize(("op", "A"), [("spmv", even()), ("spgemm", square())], ids=["spmv", "spgemm"])
def test_it_does_not_depend_on_the_values(prompt, op, A):
    first, second = (prompt(op, with_values(A, np.full(A.nnz, v, np.float32)))[1:] for v in (1.5, 7.25))
    assert first == second


def test_arrays_of_unknown_length_keep_their_indices(prompt):
    assert "a_values[a] * b_values[b]" in prompt("spgemm", square())[2]


# What `ncu --csv` prints, but for the figures.
NCU = """#!{python}
import csv, sys
print("==PROF== Connected to process 1")
kernel = sys.argv[sys.argv.index("--kernel-name") + 1].removeprefix("regex:^(").removesuffix(")$")
rows = csv.writer(sys.stdout, quoting={quoting})
rows.writerow(["ID", "Kernel Name", "Section Name", "Metric Name", "Metric Unit", "Metric Value", "Rule"])
rows.writerow([0, kernel, "GPU Speed Of Light Throughput", "Memory Throughput", "%", "61.5"])
rows.writerow([0, kernel, "SpeedOfLight", "", "", "", "SOLBottleneck"])
"""


@pytest.mark.parametrize("works", [True, False])
def test_a_gpus_prompt_has_registers_spills_and_what_ncu_says(prompt, tmp_path, monkeypatch, works):
    ncu = tmp_path / "ncu"
    ncu.write_text(NCU.format(python=sys.executable, quoting=csv.QUOTE_ALL) if works else "#!/bin/sh\nexit 1")
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    session, _, text = prompt("spmv", even(), target="cuda -arch=sm_90", runner=FakeRunner(lambda *_: 1e-5))
    assert "registers and spills 0 bytes" in text
    assert "- block_shared_bytes: " in text
    assert (f"sdtvm_{session.best.strategy}: Memory Throughput = 61.5 %\n\n" in text) == works


def test_the_reference_covers_the_interface():
    text = reference(False, True) + reference(True, True)
    for name in set(sdtvm.strategy.__all__) - {"adopt", "load", "unload", "strategies", "Indices"}:
        value = getattr(sdtvm.strategy, name)
        start = (
            "import "
            if inspect.ismodule(value)
            else "class "
            if inspect.isclass(value)
            else "def "
            if callable(value)
            else ""
        )
        assert start + name in text
    assert all(line in text for line in inspect.getdoc(sdtvm.strategy.Frame.store).splitlines())
    assert "class SpgemmStrategy" not in reference(False, True)


def test_what_an_accumulator_returns_is_among_the_names_to_import():
    importable = reference(True, True).partition("# ---- Classes that")[0]
    assert "-> Demand" in importable
    assert "class Demand" in importable
