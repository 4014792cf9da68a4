"""A pytest plugin for SciPy's own tests, whose solvers then get a kernel's operator for each matrix.

Every solver first hands its matrices to `aslinearoperator`, so only that is replaced, and only in the
solvers' modules. The tests still check each solution by SciPy's own products.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import sdtvm


def pytest_addoption(parser):
    parser.addoption("--kernels", help="their target; without it SciPy stays as it is")
    parser.addoption("--outcomes", type=Path, help="a file for each test's outcome and its calls of kernels")


def pytest_configure(config):
    config.pluginmanager.register(recorder := Recorder())
    if target := config.getoption("kernels"):
        config.add_cleanup((patch := pytest.MonkeyPatch()).undo)
        replace_matrices(patch, target, recorder)


class Recorder:
    def __init__(self):
        self.tests, self.calls = {}, 0

    def pytest_runtest_logreport(self, report):
        outcome = report.outcome
        if hasattr(report, "wasxfail"):
            outcome = "xpassed" if report.passed else "xfailed"
        if report.when == "call" or not report.passed:
            self.tests[report.nodeid], self.calls = (outcome, self.calls), 0

    def pytest_sessionfinish(self, session):
        session.config.getoption("outcomes").write_text(json.dumps(self.tests))


def replace_matrices(patch, target, recorder):
    kernels, call = {}, sdtvm.Kernel.__call__
    wrapped_matrix = type(aslinearoperator(np.eye(1)))

    def counted(*arguments, **options):
        recorder.calls += 1
        return call(*arguments, **options)

    def on_a_kernel(A):
        A = A.A if type(A) is wrapped_matrix else A
        if not (sp.issparse(A) or isinstance(A, np.ndarray)) or A.ndim > 2:
            return aslinearoperator(A)
        A = sp.csr_array(A if sp.issparse(A) else np.atleast_2d(A))
        key = A.shape, A.dtype, *(own.tobytes() for own in (A.indptr, A.indices, A.data))
        if key not in kernels:
            kernels[key] = sdtvm.build(
                "spmv", A, target=target, dtype=None if A.dtype.kind in "fc" else float
            )
        return kernels[key].as_linear_operator()

    patch.setattr(sdtvm.Kernel, "__call__", counted)
    for name, module in sys.modules.items():
        if name.startswith("scipy.sparse.linalg._isolve.") and hasattr(module, "aslinearoperator"):
            patch.setattr(module, "aslinearoperator", on_a_kernel)
