"""The examples, under torchrun."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress

import numpy as np
import psutil
import pytest
import scipy.sparse.linalg

from examples import distributed_cg
from tests.integrations.distributed.world import LOOPBACK, PATIENCE, listening_on
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow


def torchrun(example, ranks, folder):
    """The numbers in its last line. The ranks meet by files, since torch's TCP store binds every address."""
    folder, addresses = tempfile.mkdtemp(dir=folder), set()
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--rdzv-backend=c10d",
    ]
    command += ["--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/agent", "--local-addr=127.0.0.1"]
    command += ["-m", f"examples.{example}", f"--init-method=file://{folder}/ranks"]
    environment = os.environ | LOOPBACK | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    with psutil.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as process:
        for _ in range(2 * PATIENCE):
            with suppress(psutil.Error):  # they may have ended
                addresses |= listening_on(own.pid for own in (process, *process.children()))
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.5)[0]
                break
        else:
            process.terminate()
    assert (process.returncode, addresses - {"127.0.0.1"}) == (0, set())
    return [float(own) for own in re.findall(r"\d[\d.e+-]*", output.splitlines()[-1])]


def test_the_gcn_learns_on_three_ranks_as_on_one(tmp_path):
    alone, divided = (torchrun("distributed_gcn", ranks, tmp_path) for ranks in (1, 3))
    assert divided == pytest.approx(alone, rel=2e-3)
    assert divided[1] > 95


def test_cg_on_two_ranks_finds_scipys_solution(tmp_path):
    _, residual, total = torchrun("distributed_cg", 2, tmp_path)
    side = distributed_cg.SIDE
    A = -scipy.sparse.linalg.LaplacianNd((side,) * 3, boundary_conditions="dirichlet", dtype=float).tosparse()
    assert residual < 2e-8
    assert total == pytest.approx(scipy.sparse.linalg.cg(A, np.ones(side**3), rtol=1e-10)[0].sum(), rel=1e-6)
