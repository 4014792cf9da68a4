"""A binary is found by its key exactly when lowering again would give the same."""

import gc
import sys
import weakref
from dataclasses import replace
from unittest.mock import patch

import pytest
import tvm
from tvm.script import tirx as T

import sdtvm
from sdtvm import ir, passes
from sdtvm.codegen.spgemm import replay
from sdtvm.compiler.binaries import PlanBinaries
from sdtvm.compiler.jobs import compilations
from sdtvm.compiler.packing import tuned_binaries
from sdtvm.formats import Binned, Csr
from sdtvm.imports.fingerprint import fingerprint
from sdtvm.ir import intrinsics
from sdtvm.machine.toolkit import Nvrtc
from sdtvm.plan import Hardware, Plan, Settings, Tiling
from sdtvm.planning.planner import first_plan
from sdtvm.runtime.binary import Variant
from sdtvm.storage import derived
from sdtvm.strategy import loader
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed
from sdtvm.testing.awkward_pairs import square

PLAN = Plan("row_split", Settings(lanes=1), Tiling(32))
NAME = Variant(4, 1).name
REFINED = """
from sdtvm.strategy import refinement_of
{head}
class Mine(refinement_of("{base}")):
    name = "{name}"
    def rewrite(self, func, plan, target):
        return super().rewrite(func, plan, target)
"""

pytestmark = pytest.mark.usefixtures("own_keys")


@pytest.fixture(autouse=True)
def library():
    with patch.dict(loader._library()):
        yield


def binary(op="spmm", plan=PLAN, name=NAME, A=None, **options):
    """The binary, and whether it had to be lowered."""
    task, _ = make_task(op, even() if A is None else A, **{"target": "llvm"} | options)
    binaries = PlanBinaries(task, plan)
    with patch.object(binaries, "_compile", wraps=binaries._compile) as compile_it:
        return binaries[name], compile_it.called


def is_lowered(*arguments, **options):
    return binary(*arguments, **options)[1]


def refined(folder, name, base="row_split", head="SELF_CONTAINED = True"):
    (path := folder / f"{name}.py").write_text(REFINED.format(name=name, base=base, head=head))
    return replace(PLAN, strategy=sdtvm.strategy.load(path).name)


def min_plus(shift):
    return sdtvm.Operator("own", term=lambda a, x: a + x + shift, combine=T.min, identity=float("inf"))


def test_a_variants_name_reads_back():
    for variant, name in ((Variant(32, 4), "width_32_vector_4"), (Variant(None, 1), "width_any_vector_1")):
        assert (variant.name, Variant.named(name)) == (name, variant)
    with pytest.raises(KeyError):
        Variant.named("gather")


@pytest.mark.slow
def test_all_that_changes_the_code_changes_the_key():
    cases = [
        {},
        {"op": "spmv", "name": Variant(1, 1).name},
        {"name": Variant(1, 1).name},
        {"op": "sddmm"},
        {"name": Variant(None, 1).name},
        {"name": "gather"},
        {"dtype": "float64"},
        {"reduce": "max"},
        {"reduce": "min"},
        {"epilogue": ["bias", "relu"]},
        {"epilogue": ["relu", "bias"]},
        {"epilogue": lambda y: y * (1 + 2**-40), "dtype": "float64"},
        {"epilogue": lambda y: y * (1 + 2**-41), "dtype": "float64"},
        {"op": min_plus(1.0)},
        {"op": min_plus(2.0)},
        {"plan": replace(PLAN, hardware=Hardware(batch=2))},
        {"plan": replace(PLAN, reorder=True)},
        {"target": "llvm -mcpu=x86-64"},
        {"target": "cuda -arch=sm_80"},
        {"target": "cuda -arch=sm_90"},
    ]
    first = [binary(**case) for case in cases]
    assert all(lowered for _, lowered in first)
    assert [binary(**case, A=mixed()) for case in cases] == [(made, False) for made, _ in first]


def test_a_users_equal_formula_is_found_and_runs_no_pass():
    assert is_lowered(min_plus(1.0), epilogue=lambda y, c: T.tanh(y + c))
    with patch.object(tvm.transform.Pass, "__call__", side_effect=AssertionError):
        assert not is_lowered(min_plus(1.0), epilogue=lambda y, c: T.tanh(y + c))


@pytest.mark.parametrize("name", ["count", "values", "scan", "merge_values"])
def test_spgemms_steps_are_found(name):
    plan = first_plan(make_task("spgemm", square(), target="llvm")[0])
    made, lowered = binary("spgemm", plan, name, square())
    assert lowered
    assert binary("spgemm", plan, name, square()) == (made, False)


def test_a_build_finds_what_tunings_workers_have_compiled():
    with sdtvm.LocalBuilder(1) as builder:
        for op in ("spmm", "spgemm"):
            task, _ = make_task(op, square(), target="llvm")
            compiled = builder.submit(task, [plan := first_plan(task)])[0].result()
            recorded = Plan.from_json(plan.to_json())
            found = [binary(op, recorded, name, square()) for name in tuned_binaries(task, plan)]
            assert found == [(made, False) for made in compiled]


def test_a_worker_stores_nothing_by_key_for_a_process_with_other_code():
    task, _ = make_task("spmm", even(), target="llvm", k=4)
    with patch.object(derived, "fingerprint", return_value="of another release"):
        (of_another,) = compilations(task, [PLAN])
    with patch("sdtvm.passes.batch._LONGEST_VECTOR", 2):
        (of_patched,) = compilations(task, [PLAN])
    derived._has_departed.clear()  # as in a worker, which the patch has not reached
    assert of_another() == of_patched()
    assert is_lowered()


def test_the_toolchain_is_part_of_the_key(monkeypatch):
    assert binary()[0].kind == "so"
    monkeypatch.setattr("shutil.which", lambda _: None)
    assert binary()[0].kind == "ll"


def test_nvrtcs_version_is_part_of_the_key(monkeypatch, tmp_path):
    task, _ = make_task("spmm", even(), target="cuda -arch=sm_90")
    keys = []
    monkeypatch.setattr("sdtvm.compiler.binaries.derived", lambda key, *_: keys.append(key) or b"")
    for version in ((13, 0), (13, 3)):
        monkeypatch.setattr("sdtvm.machine.toolchain.chosen_nvrtc", lambda v=version: Nvrtc(v, tmp_path))
        with patch("sdtvm.compiler.binaries.Binary"):
            PlanBinaries(task, PLAN)[NAME]
    assert keys[0] != keys[1]


def test_it_keeps_no_pattern():
    task, _ = make_task("spmm", even(), target="llvm")
    binaries, pattern = PlanBinaries(task, PLAN), weakref.ref(task.pattern)
    del task
    gc.collect()
    assert pattern() is None
    assert binaries[NAME] is binaries[NAME]


@pytest.mark.parametrize(
    "patching",
    [
        lambda: patch.object(intrinsics, "barrier", ir.seq),
        lambda: patch("sdtvm.passes.batch._LONGEST_VECTOR", 2),
        lambda: patch.dict(replay.REPLAY_REGISTERS, float32=64),
        lambda: patch.object(type(loader.find("row_split")), "compiled_for", lambda _, target: target),
        lambda: patch.object(loader.find("row_split"), "compiled_for", lambda target: target),
    ],
    ids=["function", "constant", "table", "class", "instance"],
)
def test_a_patched_compiler_neither_reads_nor_writes_by_key(patching, own_keys):
    assert is_lowered()
    entries = set((own_keys / "keyed").iterdir())
    with patching():
        assert is_lowered()
        assert is_lowered(dtype="float64")
    assert not is_lowered()
    assert is_lowered(dtype="float64")
    assert set((own_keys / "keyed").iterdir()) == entries


def test_only_a_walk_for_sdtvms_own_format_counts_as_a_patch():
    walk = passes.walk_of.dispatch(Csr)
    passes.walk_of.register(type("Mine", (Csr,), {"__module__": __name__}), walk)
    assert fingerprint()
    try:
        passes.walk_of.register(Csr, passes.walk_of.dispatch(Binned))
        assert fingerprint() is None
    finally:
        passes.walk_of.register(Csr, walk)


def test_a_users_strategy_is_lowered_each_time(tmp_path, monkeypatch):
    """Here its code depends on a module that nothing else knows of."""
    monkeypatch.setitem(sys.modules, "helper", helper := type(sys)("helper"))
    (tmp_path / "mine.py").write_text(
        "import helper\nfrom sdtvm.strategy import Csr, refinement_of\n"
        "class Mine(refinement_of('row_split')):\n    name = 'mine'\n"
        "    def formats(self, plan): return [Csr(plan.schedule.slots, helper.lanes)]\n"
    )
    plan, sources = replace(PLAN, strategy=sdtvm.strategy.load(tmp_path / "mine.py").name), set()
    for helper.lanes in (1, 2):
        sources.add(binary(plan=plan)[0].source)
    assert len(sources) == 2


def test_a_self_contained_strategy_is_keyed_by_its_text_and_its_bases(tmp_path):
    refined(tmp_path, "base")
    plan = refined(tmp_path, "top", "base")
    assert [is_lowered(plan=plan), is_lowered(plan=plan)] == [True, False]
    refined(tmp_path, "base", head="SELF_CONTAINED = True  # edited")
    assert not is_lowered(plan=plan)  # it still derives from the class that it was loaded with
    refined(tmp_path, "top", "base", head="SELF_CONTAINED = True  # edited")
    assert [is_lowered(plan=plan), is_lowered(plan=plan)] == [True, False]
    refined(tmp_path, "top", "base")
    assert is_lowered(plan=plan)  # its first text, on the edited base


def test_no_claim_covers_another_file_or_a_proposal(tmp_path):
    refined(tmp_path, "base", head="")
    plans = [refined(tmp_path, "top", "base")]
    text = REFINED.format(name="idea", base="row_split", head="SELF_CONTAINED = True")
    (tmp_path / "idea.py").write_text(f"{text}Mine.is_model_written = True\n")
    plans.append(replace(PLAN, strategy=sdtvm.strategy.load(tmp_path / "idea.py").name))
    for compile_it in compilations(make_task("spmm", even(), target="llvm", k=4)[0], plans):
        compile_it()
    assert all(is_lowered(plan=plan) for plan in plans * 2)
