"""A task as a measuring process gets it."""

import pytest

from sdtvm.analysis.device_pattern import DevicePattern
from sdtvm.compiler.binaries import PlanBinaries
from sdtvm.compiler.packing import tuned_binaries
from sdtvm.measure.description import Description
from sdtvm.measure.loop import Measurer
from sdtvm.task import make_task
from sdtvm.testing.awkward import shuffled, with_lengths
from tests.support.plans import three_parts


@pytest.mark.parametrize("op", ["spmm", pytest.param("sddmm", marks=pytest.mark.slow)])
def test_candidates_are_packed_and_checked_on_the_gpu(place, op, tmp_path, monkeypatch):
    if not place.gpu:
        pytest.skip("the pattern is in place")
    monkeypatch.setattr("sdtvm.measure.loop.open_device", lambda *_: place.gpu)
    A, plan = shuffled(with_lengths([3, 9, 40] * 30 + [700], 60)), three_parts()
    task = make_task(op, A, k=8, target=place.target)[0]
    Description.of(task).save(tmp_path / "task")
    description, binaries = Description.load(tmp_path / "task").on(place.gpu), PlanBinaries(task, plan)
    assert isinstance(description.task.pattern, DevicePattern)
    with place.downloads() as sizes:
        measurer = Measurer.open(description)
        program = measurer.pack(plan)
    assert sum(sizes) < 2 * A.nnz
    measurer.checker.check(
        measurer.load(program, {name: binaries[name] for name in tuned_binaries(task, plan)})
    )
