"""The fixtures that choose where kernels run."""

import os
import signal
import threading
from pathlib import Path

import pytest

from sdtvm.storage import derived
from tests.support.backends import BACKENDS
from tests.support.setup import Place

# Binaries are keyed by all they depend on, so test runs can share them; the user's own cache stays untouched.
SHARED_CACHE = Path(
    os.environ.setdefault("SDTVM_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "sdtvm"))
).absolute()


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    """A cache that shares compiled code with all tests, and records with none."""
    folder = tmp_path_factory.mktemp("cache")
    for name in ("binaries", "operators", "keyed"):
        (SHARED_CACHE / name).mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(SHARED_CACHE / name)
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def own_keys(cache, monkeypatch):
    """A cache with no key of another test's. It is written even though earlier tests have patched sdtvm."""
    for name in ("operators", "keyed"):
        (cache / name).unlink()
    derived._has_departed.set()  # for later tests, since this one may patch
    monkeypatch.setattr(derived, "_has_departed", threading.Event())
    return cache


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    """The CPU, the generated CUDA on the emulator, and the real GPU where there is one."""
    return BACKENDS[request.param].activate(monkeypatch)


@pytest.fixture
def emulated(monkeypatch):
    return BACKENDS["emulated"].activate(monkeypatch)


@pytest.fixture
def gpu(monkeypatch):
    return BACKENDS["real_gpu"].activate(monkeypatch)


@pytest.fixture
def any_padding(monkeypatch):
    """The limits would keep formats away from exactly the matrices that are hard for them."""
    monkeypatch.setattr("sdtvm.strategy.structured.LEAST_SHARE", 0)
    monkeypatch.setattr("sdtvm.strategy.row_wise.MAX_GROWTH", 1e6)


@pytest.fixture
def ctrl_c():
    """Ctrl-C works here and in child processes, though a shell's background job starts with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(params=["cpu", "emulated", "emulated backwards", "real_gpu"])
def place(request, monkeypatch):
    """Where set-up runs. The emulated GPU is slow at that, so other tests give it what the CPU has packed."""
    return Place.named(request.param, monkeypatch)
