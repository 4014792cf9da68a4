import math
import re

import pytest

import sdtvm
from sdtvm.planning.explain import number
from sdtvm.testing.awkward import mixed
from tests.support.parts import fake_tune


def section(text, heading):
    return next(part for part in text.split("\n\n") if part.startswith(heading)).splitlines()[1:]


@pytest.mark.slow
@pytest.mark.parametrize("op", ["spmv", "spmm", "spgemm"])
def test_the_features_add_up_to_the_gap_between_the_leaders(op):
    options = {"target": "cuda -arch=sm_90"} | ({"B": mixed().T} if op == "spgemm" else {})
    f, features = sdtvm.build(op, mixed(), **options), sdtvm.features(op, mixed(), **options)
    text = f.explain()
    assert text.startswith(f"Plan: {f.plan}\nIt was picked by the models")
    ranking = section(text, "Strategies by energy")
    energies = [float(line.split()[0]) for line in ranking]
    assert energies == sorted(energies)
    assert [line.split()[1] for line in ranking if "this kernel" in line] == [f.plan.strategy]
    shares = [line.split() for line in section(text, "The features that decided")]
    assert sum(float(words[0]) for words in shares) == pytest.approx(energies[1] - energies[0], abs=0.05)
    for _, name, _, value in shares[:-1]:
        assert float(value.replace(",", "")) == pytest.approx(features[name], rel=1e-5)


def test_a_large_feature_has_no_exponent_and_a_small_one_is_not_zero():
    assert [number(11765184.0), number(999.7, 3), number(0.00027312, 3)] == [
        "11,765,184",
        "1,000",
        "0.000273",
    ]


def test_each_refusal_has_its_reason():
    refused = "\n".join(section(sdtvm.build("spmm", mixed(), target="llvm").explain(), "Refused"))
    assert re.search(r"bsr: BSR 2x2 would be \d+% full", refused)
    assert "tensor_tiles needs a GPU" in refused


def test_a_tuned_kernel_says_when_it_repays_its_tuning():
    untuned = sdtvm.plans("spmv", mixed(), target="llvm")[0]
    session = fake_tune("spmv", mixed(), lambda _, plan: 3e-6 if plan == untuned else 1e-6, max_trials=4)
    calls = math.ceil(sum(trial.spent for trial in session.trials) / (3e-6 - 1e-6))
    for f in (session.build(), sdtvm.build("spmv", mixed(), target="llvm")):
        assert f"The untuned plan took 3 us, so {calls:,} calls repay tuning" in f.explain()
    assert "no number of calls" in fake_tune("spmv", mixed(), max_trials=1).build().explain()
    assert "given by the caller" in sdtvm.build("spmv", mixed(), target="llvm", plan=untuned).explain()
