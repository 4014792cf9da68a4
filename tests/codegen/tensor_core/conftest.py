import pytest

from tests.support.backends import BACKENDS


@pytest.fixture(params=["emulated", "real_gpu"])
def backend(request, monkeypatch):
    """Tensor cores are a GPU's alone."""
    return BACKENDS[request.param].activate(monkeypatch)
