"""The fixtures that choose where kernels run."""

import gc
import os
import signal
import threading
from pathlib import Path
from unittest.mock import patch

import pytest

from sdtvm.imports import fingerprint
from sdtvm.storage import derived
from sdtvm.strategy import reordering, row_wise, structured
from tests.support.backends import BACKENDS
from tests.support.fused import SITES, Site
from tests.support.setup import Place

# Binaries are keyed by all they depend on, so test runs can share them; the user's own cache stays untouched.
SHARED_CACHE = Path(
    os.environ.setdefault("SDTVM_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "sdtvm"))
).absolute()


def pytest_collection_finish():
    """Else each `gc.collect()` walks through all that torch, TVM and the collected tests hold."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """What is stored by key lasts for one run, since what a test has patched may outlast it in a memo."""
    folder = tmp_path_factory.mktemp("session_cache")
    (SHARED_CACHE / "binaries").mkdir(parents=True, exist_ok=True)
    (folder / "binaries").symlink_to(SHARED_CACHE / "binaries")
    for name in ("operators", "keyed"):
        (folder / name).mkdir()
    with patch.dict(os.environ, SDTVM_CACHE_DIR=str(folder)):
        yield folder


@pytest.fixture(autouse=True)
def cache(session_cache, monkeypatch, tmp_path_factory):
    """A cache that shares compiled code with all tests, and records with none.

    It is written even though earlier tests have patched sdtvm, or every later build would be lowered anew.
    """
    folder = tmp_path_factory.mktemp("cache")
    for name in ("binaries", "operators", "keyed"):
        (folder / name).symlink_to(session_cache / name)
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(folder))
    monkeypatch.setattr(derived, "_has_departed", threading.Event())
    return folder


@pytest.fixture
def own_keys(cache):
    """A cache with no key of another test's."""
    for name in ("operators", "keyed"):
        (cache / name).unlink()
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
def set_constants(monkeypatch):
    """For those on which no generated code depends. They count as no patch, so nothing is lowered anew."""

    def set_in(module, **constants):
        for name, value in constants.items():
            monkeypatch.setattr(module, name, value)
        as_patched = fingerprint._Snapshot(vars(module), may_add=lambda _: True)
        monkeypatch.setitem(fingerprint._snapshots, module.__name__, as_patched)

    return set_in


@pytest.fixture
def any_padding(set_constants):
    """The limits would keep formats away from exactly the matrices that are hard for them."""
    set_constants(structured, LEAST_SHARE=0)
    set_constants(row_wise, MAX_GROWTH=1e6)


@pytest.fixture
def all_are_large(set_constants):
    """Reordering may move the columns of a matrix of any size."""
    set_constants(reordering, _LARGE_ENTRIES=0, _COLUMN_ENTRIES=(1, 1))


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


@pytest.fixture(params=SITES)
def site(request, monkeypatch):
    """Where a fused function runs."""
    return Site.named(request.param, monkeypatch)
