"""Users' strategy files."""

import re
from pathlib import Path

import pytest

import sdtvm
from sdtvm.testing.awkward import even, mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand


@pytest.fixture(params=["plain_ell", "padded_csr"])
def documented(request, tmp_path):
    """A strategy that the manual shows, with a packer in NumPy or in TensorIR."""
    manual = (Path(__file__).parents[2] / "docs" / "strategies.md").read_text()
    path, blocks = tmp_path / f"{request.param}.py", re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    path.write_text(next(block for block in blocks if f'name = "{request.param}"' in block))
    strategy = sdtvm.strategy.load(path)
    yield strategy
    sdtvm.strategy.unload(strategy.name)


def test_the_manuals_strategy_is_listed_and_runs(backend, documented):
    A = even()
    plan = next(
        p for p in sdtvm.plans("spmm", A, target=backend.target, k=8) if p.strategy == documented.name
    )
    assert_same(backend.build("spmm", A, k=8, plan=plan)(operand(A, 8)), reference(A, operand(A, 8)))


def test_a_file_may_have_a_base_of_its_own_but_not_two_strategies(tmp_path):
    base = "from sdtvm.strategy import *\nclass Base(refinement_of('row_split')): pass\n"
    (file := tmp_path / "mine.py").write_text(one := base + "class One(Base): name = 'one'\n")
    sdtvm.strategy.unload(sdtvm.strategy.load(file).name)
    file.write_text(one + "class Two(Base): name = 'two'\n")
    with pytest.raises(sdtvm.InputError, match=r"must define one .*; it has 2"):
        sdtvm.strategy.load(file)


@pytest.mark.parametrize("documented", ["plain_ell"], indirect=True)
def test_a_strategy_that_refuses_is_passed_over(documented):
    assert documented.name not in {plan.strategy for plan in sdtvm.plans("spmv", mixed(), target="llvm")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read the strategy file"),
        ("def broken(:", "failed to load: SyntaxError"),
        ("from sdtvm.strategy import Strategy", "must define one subclass of Strategy"),
        (
            "from sdtvm.strategy import *\nclass S(Strategy):\n name = 'lanes'\n plans = formats = None",
            "the name 'lanes' is taken",
        ),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(tmp_path, text, message):
    path, before = tmp_path / "mine.py", sdtvm.strategy.strategies()
    if text is not None:
        path.write_text(text)
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.strategy.load(path)
    assert sdtvm.strategy.strategies() == before
