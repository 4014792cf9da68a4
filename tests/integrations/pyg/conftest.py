from importlib.util import find_spec

import pytest

from tests.integrations.torch.conftest import cuda, device, device_named, seeded  # noqa: F401

collect_ignore_glob = [] if find_spec("torch_geometric") else ["test_*.py"]


@pytest.fixture(params=["cpu", "emulated", "real_gpu"])
def anywhere(request, monkeypatch):
    """As `device`, or CPU tensors that the GPU's code works on."""
    if request.param == "emulated":
        from sdtvm.integrations.torch import graphs, places
        from tests.support.emulator import EmulatedGpu

        place = places.Place(device_named("cpu"))
        place.device = EmulatedGpu(ordinal=None)
        monkeypatch.setattr(places, "_place_at", lambda _: place)
        monkeypatch.setattr(graphs, "_memos", {})
    return device_named(request.param)
