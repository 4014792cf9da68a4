import pytest

from sdtvm.cost_model.measurements import read_measurements
from tests.support.processes import ROOT


@pytest.fixture(scope="session")
def hopper_tasks():
    return read_measurements(ROOT / "measurements" / "hopper.jsonl.xz")


@pytest.fixture(scope="session")
def h200_tasks():
    return read_measurements(ROOT / "measurements" / "h200.jsonl.xz")
