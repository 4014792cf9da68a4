import pytest

import sdtvm
from sdtvm.llm.evaluation import Evaluator
from sdtvm.strategy import loader
from tests.support.chat_server import ChatServer
from tests.support.proposals import SLOW


@pytest.fixture(autouse=True)
def _own_library(monkeypatch):
    """What a test loads or accepts is forgotten after it, and no test has a server that it did not start."""
    monkeypatch.setattr(loader, "_loaded", dict(loader._library()))
    monkeypatch.setattr(loader, "_accepted", {})
    monkeypatch.setattr(loader, "_unlisted", set())
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def key():
    return "sk-test-0123456789abcdef"


@pytest.fixture
def server(monkeypatch, key):
    pytest.importorskip("openai")
    server = ChatServer()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", key)
    yield server
    server.close()


@pytest.fixture
def unprofiled(monkeypatch):
    """Saves the sandbox that precedes the first request."""
    monkeypatch.setattr(Evaluator, "profile", lambda _: {"seconds": 3e-5, "bytes": 1000, "bound": 1e-5})
    monkeypatch.setattr("sdtvm.measure.sandbox.isolation.gaps", list)


@pytest.fixture
def slow(tmp_path):
    (path := tmp_path / "slow.py").write_text(SLOW)
    sdtvm.strategy.load(path)
    return path
