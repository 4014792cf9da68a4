"""A kernel that starts early must touch nothing but A until it has waited."""

import numpy as np
import pytest
from tvm import tirx
from tvm.ir import Call, IRModule, StringImm, TensorLoad

from sdtvm import ir, passes
from sdtvm.compiler import lowering
from sdtvm.runtime.binary import Variant
from sdtvm.strategy import Intrinsic
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import GPU_STRATEGIES, STRATEGIES, samples, three_parts, varied_plans
from tests.support.tensor_plans import SM_90

A = mixed()
on_the_emulator = pytest.mark.parametrize("backend", ["emulated"], indirect=True)


def is_wait(node):
    return isinstance(node.value, Call) and "await_earlier_kernels" in [
        text.value for text in ir.find(node, StringImm)
    ]


def counting_waits(mod):
    """Each thread counts its waits. X reads as NaN, and Y is written as NaN, unless there has been one."""
    func, waits = mod["main"], ir.buffer("waits", (1,), "int32", "local")

    def guard(value):
        return value * tirx.Select(tirx.EQ(waits[0], 1), ir.const(1, "float32"), ir.const(np.nan, "float32"))

    def instrument(node):
        if isinstance(node, tirx.Evaluate):
            return tirx.BufferStore(waits, waits[0] + 1, [0]) if is_wait(node) else node
        if isinstance(node, TensorLoad):
            return guard(node) if node.source.name == "own_X" else node
        if isinstance(node, tirx.BufferStore):
            is_result = node.buffer.scope() == "global"
            return tirx.BufferStore(node.buffer, guard(node.value), node.indices) if is_result else node
        if ir.axis_of(node) != "threadIdx.x":
            return node
        return ir.with_body(node, ir.seq(tirx.AllocBuffer(waits), tirx.BufferStore(waits, 0, [0]), node.body))

    kinds = tirx.Evaluate, TensorLoad, tirx.BufferStore, tirx.For
    return IRModule({"main": func.with_body(ir.rewrite(func.body, kinds, instrument))})


@pytest.fixture
def counted(monkeypatch):
    def instrumented(operands):
        return lambda mod: counting_waits(passes.await_operands(operands)(mod))

    monkeypatch.setattr(lowering, "await_operands", instrumented)


def compiled(plan, target=SM_90):
    task, _ = make_task("spmm", A, k=8, target=target)
    return lowering.compile_plan(task.prim_func(), find(plan.strategy), plan, task.target, Variant(8, 4))


@on_the_emulator
def test_every_thread_waits_once_before_it_reads_or_writes(backend, counted):
    X = operand(A, 8)
    assert_same(backend.build("spmm", A, k=8, plan=three_parts())(X), reference(A, X))


@on_the_emulator
def test_the_count_shows_a_missing_wait(backend, monkeypatch):
    monkeypatch.setattr(lowering, "await_operands", lambda _: counting_waits)
    assert np.isnan(backend.build("spmm", A, k=8, plan=three_parts())(operand(A, 8))).all()


def test_the_next_kernel_is_released_and_a_is_loaded_before_the_wait():
    body = compiled(three_parts()).source.rpartition("__global__")[2]
    names = "release_next", "_columns +", "_values +", "await_", "(own_X +"
    first = [body.index(name, body.index("{")) for name in names]
    assert first == sorted(first)


def test_only_code_that_waits_is_launched_early(monkeypatch):
    assert compiled(three_parts()).starts_early
    assert not compiled(three_parts(), "cuda -arch=sm_80").starts_early

    lower, peek = lowering.lower, Intrinsic("peek", "__device__ void peek(float* x) { __ldg(x); }")

    def with_a_read_only_load(*arguments):
        func = lower(*arguments)["main"]
        call = tirx.Evaluate(peek("void", tirx.address_of(func.params[0][0, 0])))
        return IRModule({"main": func.with_body(ir.with_body(func.body, ir.seq(call, func.body.body)))})

    monkeypatch.setattr(lowering, "lower", with_a_read_only_load)
    assert not compiled(three_parts()).starts_early


@pytest.mark.parametrize("k", [1, 32])
@pytest.mark.parametrize("name", STRATEGIES + GPU_STRATEGIES)
def test_a_chain_of_products_and_updates_runs_as_if_each_were_awaited(gpu, any_padding, name, k):
    """Each call reads what the last one wrote, and overwrites what that one read."""
    torch = pytest.importorskip("torch")
    B, plan = samples(name)[0], varied_plans(name, "cuda", k)[0]
    f = gpu.build("spmm", B, k=k, plan=plan)
    scaled = B.data / abs(B.copy()).sum(axis=1).max()
    values = [torch.tensor(scaled * factor, device="cuda") for factor in (1, -0.5)]
    start = torch.rand(2, max(B.shape), k, device="cuda")

    def chain(pair, between):
        for turn in range(60):
            if turn % 6 == 0:
                f.update_values(values[turn // 6 % 2])
            f(pair[turn % 2, : B.shape[1]], out=pair[1 - turn % 2, : B.shape[0]], beta=0.9)
            between()
        return pair

    expected, graph = chain(start.clone(), torch.cuda.synchronize), torch.cuda.CUDAGraph()
    queued, captured = start.clone(), start.clone()
    torch.cuda._sleep(10_000_000)  # so that the launches pile up
    assert torch.equal(chain(queued, lambda: None), expected)
    with torch.cuda.graph(graph):
        chain(captured, lambda: None)
    graph.replay()
    assert torch.equal(captured, expected)
