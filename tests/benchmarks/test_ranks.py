"""The benchmarks of `sdtvm.distributed`."""

from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import sdtvm
from benchmarks.harness import GpuLock
from sdtvm.testing.generate import star_stencil

torch = pytest.importorskip("torch")
many_ranks, one_rank = (import_module(f"benchmarks.{name}") for name in ("many_ranks", "one_rank"))

HARNESS, LINE = SimpleNamespace(lock=GpuLock()), partial(star_stencil, 4, 60)


@pytest.fixture(params=["cpu", "real_gpu"])
def device(request):
    if request.param == "real_gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.mark.slow
def test_each_rank_is_timed_and_checked(tmp_path, device, monkeypatch):
    study = many_ranks.Study(tmp_path, 8, device)
    result = study.run("line", LINE, 3, HARNESS)
    assert np.shape(result.kernels) == (3, 3)
    assert many_ranks.study_rows([result])[0]["share_of_gathering"] == "5.0%"  # two faces of 4, of 160
    monkeypatch.setattr(many_ranks.Block, "add_to", lambda _, Y, *__: Y)
    with pytest.raises(sdtvm.Error, match="do not add up"):
        study.run("line", None, 3, HARNESS)


@pytest.mark.parametrize(
    ("sender", "rows", "expected"),
    [(1, 30_000, 50 + 1 + 400 + 7), (1, 300_000, 50 + 1 + 1050 + 7), (8, 30_000, 50 + 1 + 800 + 7)],
)
def test_the_model_hides_an_exchange_behind_the_diagonal_block(sender, rows, expected):
    received = np.zeros((16, 16), int)
    received[0, sender] = rows
    scaled = many_ranks.Scaled("", 1000, [1] * 16, received.tolist(), [[1, 400, 7]] * 16, 1, 1)
    assert scaled.modelled(received) == pytest.approx(expected)
    assert scaled.modelled(received, overlaps=False) > expected + 100


@pytest.mark.slow
def test_one_rank_is_timed_beside_the_plain_module(device, monkeypatch):
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    result = one_rank.overhead("line", LINE, [1, 8], HARNESS, device)
    assert [row["k"] for row in one_rank.overhead_rows([result])] == ["1", "8"]
    assert "at worst" in one_rank.overhead_report([result])
