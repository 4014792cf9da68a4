"""Streams, CUDA graphs and moves between devices."""

import copy
import gc
from contextlib import contextmanager

import pytest
import torch

import sdtvm
from sdtvm.testing.awkward import mixed, shuffled
from sdtvm.torch import SparseMM, spmm
from tests.integrations.torch.graphs import (
    COLS,
    GRAPH,
    NNZ,
    OTHER,
    ROWS,
    K,
    assert_agree,
    expected_spmm,
    integers,
    reals,
    shared,
    with_gradients,
)


@contextmanager
def side_stream():
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream().wait_stream(stream)


def captured(step):
    """The graph of a step that has run once already, and the tensors that the graph writes."""
    with side_stream():
        step()
    gc.collect()  # or earlier tests' kernels might be freed in mid-capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return graph, result


@pytest.mark.parametrize("trainable", [False, True])
def test_a_module_moves_there_and_back(cuda, trainable):
    adj = SparseMM(GRAPH, trainable=trainable)
    for device in ["cpu", cuda, "cpu"]:
        X = integers(device, COLS, K)
        assert_agree(adj.to(device)(X), expected_spmm(GRAPH, X), [X])
    assert {role.device.type for role in adj._kernels.built} == {"cpu"}
    with pytest.raises(sdtvm.InputError, match=r"X on cpu.*got it on cuda:0"):
        adj(X.to(cuda))


def test_fixed_values_leave_nothing_on_the_gpu_beside_the_kernels(cuda):
    A = mixed()
    X = integers(cuda, A.shape[1], K)
    before = torch.cuda.memory_allocated()
    adj = SparseMM(A).to(cuda)
    torch.autograd.grad(adj(X).sum(), X)
    assert torch.cuda.memory_allocated() - before < A.nnz


def test_forward_and_backward_run_on_the_callers_stream(cuda):
    A = shuffled(mixed())
    adj, inputs = SparseMM(A).to(cuda), [integers(cuda, A.shape[1], 4), integers(cuda, A.nnz)]
    G = integers(cuda, A.shape[0], 4, seed=3).detach()

    def step(multiply, scale):
        """Each operand is written late, so that a kernel on another stream would read it too early."""
        torch.cuda._sleep(50_000_000)
        X, values = ((scale * tensor.detach()).requires_grad_() for tensor in inputs)
        Y = multiply(X, values) + multiply(X, None)
        torch.cuda._sleep(50_000_000)
        return Y.detach(), *torch.autograd.grad(Y, [X, values], scale * G)

    with side_stream():
        step(adj, 1)  # which builds the kernels, and may wait for the GPU
        got = step(adj, 2)
    expected = step(lambda X, values: expected_spmm(A, X, values), 2)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_a_graph_replays_the_optimisers_step(cuda):
    def trainer(adj):
        optimiser = torch.optim.SGD(adj.parameters(), lr=0.01)

        def step():
            optimiser.zero_grad(set_to_none=True)
            adj(X).square().sum().backward()
            optimiser.step()

        return step

    X, graphed = reals(cuda, COLS, K).detach(), SparseMM(GRAPH, trainable=True, dtype="float64").to(cuda)
    eager = copy.deepcopy(graphed)
    graph, _ = captured(trainer(graphed))
    for _ in range(3):
        graph.replay()
    for _ in range(1 + 3):
        trainer(eager)()
    assert torch.equal(graphed.values, eager.values)
    assert graphed.values.tolist() != GRAPH.data.tolist()
    torch.testing.assert_close(graphed(X), expected_spmm(GRAPH, X, graphed.values))


def test_a_graph_sees_new_operands_and_loaded_values(cuda):
    def step():
        leaf = X.detach().requires_grad_()
        Y = adj(leaf)
        return Y.detach(), *torch.autograd.grad(Y, leaf, G)

    adj, X = SparseMM(GRAPH).to(cuda), integers(cuda, COLS, K)
    G = integers(cuda, ROWS, K, seed=2).detach()
    graph, got = captured(step)
    new = integers(cuda, NNZ, seed=5).detach()
    adj.load_state_dict(adj.state_dict() | {"values": new})
    X.data.add_(1)
    graph.replay()
    torch.testing.assert_close(got, with_gradients(expected_spmm(GRAPH, X, new), [X]), rtol=0, atol=0)


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_attention_is_captured(cuda, reduce):
    def step():
        U, V = (tensor.detach().requires_grad_() for tensor in inputs)
        Y = adj(V, adj.softmax(adj.sddmm(U, V)), reduce=reduce)
        return Y.detach(), *torch.autograd.grad(Y.square().sum(), [U, V])

    adj, inputs = shared(cuda), [reals(cuda, 2, size, K).detach() for size in (ROWS, COLS)]
    graph, got = captured(step)
    inputs[1].mul_(0.5)
    graph.replay()
    torch.testing.assert_close(got, step())


def test_a_sparse_tensor_is_refused_in_a_capture(cuda, monkeypatch):
    A = torch.eye(2, device=cuda).to_sparse()
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(sdtvm.InputError, match=r"SparseMM\(A\) before the capture"):
        spmm(A, torch.ones(2, device=cuda))


def test_the_compilers_own_graphs_tell_two_matrices_apart(cuda):
    torch.compiler.reset()
    multiply = torch.compile(lambda adj, X: adj(X + 1) * 2, fullgraph=True, mode="reduce-overhead")
    modules, X = [(A, SparseMM(A).to(cuda)) for A in (GRAPH, OTHER)], integers(cuda, COLS, K).detach()
    for A, adj in modules * 3:
        torch.compiler.cudagraph_mark_step_begin()
        assert torch.equal(multiply(adj, X), expected_spmm(A, X + 1) * 2)
