"""The installed SciPy's tests of its iterative solvers, with a kernel's operator for every matrix."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.processes import ROOT


def outcomes(folder, *options):
    """By test: how it ended, and how many products kernels made in it."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "tests.support.scipy_on_kernels"]
    command += ["--pyargs", "scipy.sparse.linalg._isolve.tests", "--outcomes=outcomes.json", *options]
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    return json.loads((folder / "outcomes.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "real_gpu"], indirect=True)
def test_all_that_pass_on_matrices_pass_on_kernels(backend, tmp_path):
    plain, ours = outcomes(tmp_path), outcomes(tmp_path, f"--kernels={backend.target}")
    passed = {name for name, (outcome, _) in plain.items() if outcome == "passed"}
    on_kernels = {name for name in passed if ours[name][1]}
    for title, tests in (("SciPy alone", plain), ("on kernels", ours)):
        print(title, dict(Counter(outcome for outcome, _ in tests.values())))
    print(len(on_kernels), "passed by products of kernels")

    assert ours.keys() == plain.keys()
    assert {ours[name][0] for name in passed} == {"passed"}
    # The others check arguments, have a right-hand side of 0, or give the solver functions and no matrix.
    assert len(on_kernels) > max(0.9 * len(passed), 800)
