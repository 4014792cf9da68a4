from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("torch").manual_seed(0)


def device_named(name):
    torch = pytest.importorskip("torch")
    if name == "real_gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda:0" if name == "real_gpu" else "cpu")


@pytest.fixture(params=["cpu", "real_gpu"])
def device(request):
    return device_named(request.param)


@pytest.fixture(params=["real_gpu"])
def cuda(request):
    return device_named(request.param)
