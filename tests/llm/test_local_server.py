"""The whole protocol against llama.cpp's server. Set SDTVM_TEST_GGUF to a model's file, and run pytest -s."""

import os
import shutil
import socket
import subprocess
import urllib.request
import warnings
from contextlib import suppress

import pytest

import sdtvm
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.processes import wait_for

MODEL = os.environ.get("SDTVM_TEST_GGUF")


@pytest.fixture
def llama(monkeypatch, tmp_path):
    if not (MODEL and shutil.which("llama-server")):
        pytest.skip("needs llama-server, and a model in SDTVM_TEST_GGUF")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = [
        "llama-server",
        "--model",
        MODEL,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--ctx-size",
        "32768",
        "--parallel",
        "1",
    ]

    def is_up():
        assert server.poll() is None, (tmp_path / "log").read_text()
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    with open(tmp_path / "log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            wait_for(is_up)
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
            yield
        finally:
            server.kill()


def test_a_real_server_answers_and_the_result_is_right(llama, tmp_path):
    A, llm = mixed(), sdtvm.LLM("local", stall=2, rounds=4, reply_tokens=600)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = sdtvm.tune("spmv", A, target="llvm", work_dir=tmp_path / "run", llm=llm)
    print(
        session.llm, *(f"{round_.error}\n{round_.reply[:300]!r}" for round_ in session.llm.rounds), sep="\n"
    )
    assert all("the model's reply" in str(w.message) for w in caught if w.category is UserWarning)
    assert len(session.llm.rounds) == 4
    assert all(round_.prompt_tokens > 10_000 and round_.reply_tokens for round_ in session.llm.rounds)
    assert_same(session.build()(operand(A, None)), reference(A, operand(A, None)))
