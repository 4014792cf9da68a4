"""A report asks every strategy about the matrix, and must not need much more memory than a build."""

import pytest

import sdtvm
from sdtvm.planning.history import History
from sdtvm.planning.trials import Trial
from sdtvm.report import Report
from sdtvm.task import make_task
from sdtvm.testing.generate import block_stencil, rmat, stencil
from tests.support.memory import traced

MATRICES = {"graph": lambda: rmat(17), "stencil": lambda: stencil(43), "blocks": lambda: block_stencil(21)}


@pytest.mark.slow
@pytest.mark.parametrize("name", MATRICES)
def test_the_page_takes_at_most_twice_the_memory_of_the_build(name):
    def page(A, plan):
        history = History(make_task("spmm", A, target="llvm")[0], [Trial(plan, seconds=1e-3)])
        history.untuned = plan
        return Report.of(history, "there are none").html()

    page(small := stencil(5), sdtvm.build("spmm", small, target="llvm").plan)  # which loads all modules
    A = MATRICES[name]()
    kernel, built = traced(lambda: sdtvm.build("spmm", A, target="llvm"))
    html, reported = traced(lambda: page(A, kernel.plan))
    assert "adaptive_blocks" in html
    assert reported < 2 * built
