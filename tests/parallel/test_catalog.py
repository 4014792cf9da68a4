"""The catalog of set-up kernels. With SDTVM_UPDATE_DOCS=1, it is written anew."""

import os
import subprocess
import sys

import numpy as np
import pytest

from sdtvm.machine.target import as_target
from sdtvm.parallel.catalog import CATALOG, precompile
from sdtvm.parallel.kernel import Kernel

# In a new process, since a kernel remembers its launches.
SEARCH = """
import pytest
from sdtvm.compiler.packing import pack_program
from sdtvm.parallel.kernel import Kernel
from sdtvm.planning.planner import valid_plans
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.generate import bordered, community_graph
from tests.parallel.test_catalog import catalog_line
from tests.support.setup import Place

place, binary = Place.named("emulated", pytest.MonkeyPatch()), Kernel.binary
Kernel.binary = lambda own, target, *rest: print(catalog_line(own, *rest)) or binary(own, target, *rest)
graph = community_graph(2500, 8, 300)
general = "padded_bins nonzero_split balanced_panels hybrid lanes row_split sliced_ell".split()
for A, names in ((graph, general), (bordered(graph, 1, 0.8), ["hybrid", "padded_bins"])):
    task, _ = make_task("spmm", A, k=32, target=place.target)
    plans = sorted(valid_plans(task), key=lambda plan: (not plan.representation.get("long_rows"), str(plan)))
    for name in names:
        pack_program(task, find(name), next(own for own in plans if own.strategy == name and own.reorder))
"""


def catalog_line(kernel, kinds, constants):
    def written(kind):
        if isinstance(kind, tuple):
            return [kind[0].name, kind[1]]
        return [kind.name] if isinstance(kind, np.dtype) else kind

    return repr((kernel.name, list(map(written, kinds)), constants))


@pytest.mark.slow
def test_it_lists_the_kernels_of_a_search():
    printed = subprocess.run([sys.executable, "-c", SEARCH], capture_output=True, text=True, check=True)
    lines = list(dict.fromkeys(printed.stdout.splitlines()))
    if os.environ.get("SDTVM_UPDATE_DOCS"):
        CATALOG.write_text("\n".join(lines) + "\n")
    assert set(CATALOG.read_text().splitlines()) == set(lines), "it is stale; see SDTVM_UPDATE_DOCS"


def test_the_parts_compile_what_a_launch_will_ask_for(monkeypatch):
    asked, lines = [], CATALOG.read_text().splitlines()
    monkeypatch.setattr(Kernel, "binary", lambda own, _, *rest: asked.append(catalog_line(own, *rest)))
    for part in range(3):
        precompile(as_target("cuda -arch=sm_90"), part, 3)
    assert sorted(asked) == sorted(lines)


def test_nothing_is_compiled_that_could_not_be_kept(monkeypatch):
    monkeypatch.setenv("SDTVM_CACHE_DIR", "/dev/null/cache")
    monkeypatch.setattr(Kernel, "binary", lambda *_: pytest.fail("it compiled"))
    precompile(as_target("cuda -arch=sm_90"), 0, 1)
