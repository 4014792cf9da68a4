"""Whatever one rank gets wrong, all raise the same error, and the group stays usable."""

import os
import pickle
import time
from datetime import timedelta

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from sdtvm import Error, InputError, InputTypeError
from sdtvm.distributed import SparseMM
from tests.integrations.distributed.world import World, group_of

pytestmark = pytest.mark.slow


def ones(rows=2, cols=8, dtype=np.float64):
    return sp.csr_array(np.ones((rows, cols), dtype))


def operand(*shape, **options):
    return torch.ones(shape or (2, 5), **{"dtype": torch.float64} | options)


def out_of_range():
    A = ones()
    A.indices[3] = 8
    return A


MAKING = {
    "columns": (lambda: SparseMM(ones(cols=9)), "number of columns: 8 on ranks 0, 1, 3, but 9 on rank 2"),
    "dtype": (lambda: SparseMM(ones(dtype=np.float32)), "dtype: torch.float64 on .* torch.float32 on rank 2"),
    "rows": (lambda: SparseMM(ones(rows=3)), r"shape \(9, 8\), which is not square; pass own_columns="),
    "own_columns": (lambda: SparseMM(ones(), own_columns=2), "whether own_columns is given"),
    "reduce": (lambda: SparseMM(ones(), reduce="mean"), "reduce: sum on"),
    "maximum": (lambda: SparseMM(ones(), reduce="max"), "on rank 2: expected reduce to be one of"),
    "index": (lambda: SparseMM(out_of_range()), r"on rank 2: indices\[3\] is 8, out of range"),
    "dense": (lambda: SparseMM(np.ones((2, 8))), "on rank 2: expected a SciPy, torch or CuPy sparse matrix"),
    "trainable": (lambda: SparseMM(ones(), trainable=True), "pass values= in each call"),
    "option": (lambda: SparseMM(ones(), trails=3), "'trails' is not among the options"),
    "option's value": (lambda: SparseMM(ones(), k=0), "on rank 2: k must be at least 1"),
}

CALLING = {
    "width": (lambda adj, _: adj(operand(2, 6)), "X's width: 5 on ranks 0, 1, 3, but 6 on rank 2"),
    "vector": (lambda adj, _: adj(operand(2)), "but a vector on rank 2"),
    "batch": (lambda adj, _: adj(operand(3, 2, 5)), "leading dimensions"),
    "height": (lambda adj, _: adj(operand(8, 5)), r"on rank 2: expected X.*\(..., 2, k\), got \(8, 5\)"),
    "dtype": (lambda adj, _: adj(operand(dtype=torch.float32)), "on rank 2: expected X of dtype"),
    "cast": (lambda adj, _: adj.float()(operand(dtype=torch.float32)), "X's dtype: torch.float64 on"),
    "array": (lambda adj, _: adj(np.ones((2, 5))), "on rank 2: expected X to be a dense torch tensor"),
    "values": (lambda adj, _: adj(operand(), operand(64)), r"on rank 2: expected values of shape \(16,\)"),
    "gradient": (lambda adj, _: adj(operand(requires_grad=True)), "whether X requires a gradient"),
    "module": (lambda _, other: other(operand()), "which SparseMM is called"),
    "step": (lambda *_: SparseMM(ones()), "the step: a product on .* but making a SparseMM on rank 2"),
}


def make(case):
    MAKING[case][0]() if dist.get_rank() == 2 else SparseMM(ones())


def call(case):
    adj, other = SparseMM(ones()), SparseMM(ones())
    CALLING[case][0](adj, other) if dist.get_rank() == 2 else adj(operand())


def multiply():
    return SparseMM(ones())(operand()).tolist()


def assert_all_refuse(world, message, *work, kind=InputError):
    first, *others = world.outcomes(*work)
    assert {(type(own), str(own)) for own in others} == {(type(first), str(first))}
    with pytest.raises(kind, match=message):
        raise first
    assert world.run(multiply) == [[[8] * 5] * 2] * 4


@pytest.mark.parametrize("case", MAKING)
def test_one_rank_makes_another_matrix(world, case):
    assert_all_refuse(world, MAKING[case][1], make, case)


@pytest.mark.parametrize("case", CALLING)
def test_one_rank_makes_another_call(world, case):
    assert_all_refuse(world, CALLING[case][1], call, case)


def fail_to_build():
    SparseMM(ones(), memory_limit=1 if dist.get_rank() == 2 else None)(operand())


def test_one_rank_cannot_build_its_kernel(world):
    assert_all_refuse(world, "on rank 2: .*memory_limit", fail_to_build)


def hold_too_few_columns():
    SparseMM(ones(cols=20), own_columns=4)


def test_the_columns_must_add_up(world):
    assert_all_refuse(world, "add up to 16, but the matrix has 20 columns", hold_too_few_columns)


def go_backward(skips):
    adj, X = SparseMM(ones()), operand(requires_grad=True)
    first, second = adj(X), adj(X)
    if dist.get_rank() != 2:
        first.sum().backward()
    elif skips:
        adj(X)
    else:
        second.sum().backward()


@pytest.mark.parametrize(
    ("skips", "message"),
    [
        (True, "a backward pass on .* but a product on rank 2"),
        (False, "call 1 of .* but call 2 of .* rank 2"),
    ],
)
def test_one_rank_takes_another_backward_pass(world, skips, message):
    assert_all_refuse(world, message, go_backward, skips)


class Broken:
    @property
    def shape(self):
        raise OSError("the disk is gone")


def fail_otherwise():
    SparseMM(Broken() if dist.get_rank() == 2 else ones())


def test_any_exception_reaches_the_others(world):
    assert_all_refuse(world, "on rank 2: OSError: the disk is gone", fail_otherwise, kind=Error)


def refuse_locally():
    A = sp.csr_array((np.arange(16.0), np.tile(np.arange(8)[::-1], 2), [0, 8, 16]))
    adj, X = SparseMM(A), operand(requires_grad=True)
    expected = adj(X)
    with pytest.raises(InputTypeError, match="a tensor"):
        adj.update_values(A)
    with pytest.raises(InputError, match="would round"):
        adj.update_values(torch.tensor([2**53 + 1] + [0] * 15))
    assert torch.equal(adj(X), expected)
    with pytest.raises(InputError, match="no second derivative"):
        torch.autograd.grad(adj(X).square().sum(), X, create_graph=True)
    with pytest.raises(InputError, match=r"under torch\.func"):
        torch.func.grad(lambda X: adj(X).sum())(X)
    A.sort_indices()
    with pytest.raises(InputError, match="sorted in place"):
        adj(X, torch.from_numpy(A.data))

    dist.broadcast_object_list(saved := [pickle.dumps(adj)])
    if dist.get_rank():
        with pytest.raises(InputError, match="holds the rows of rank 0 of 4"):
            pickle.loads(saved[0])
    if dist.get_rank(group := group_of(1, 3)) < 0:
        with pytest.raises(InputError, match="not in the group"):
            SparseMM(ones(), group)
        return
    model = torch.nn.Sequential(torch.nn.Linear(5, 5).double(), SparseMM(ones(cols=4), group))
    with pytest.raises(InputError, match="cannot be pickled"):
        pickle.dumps(model)
    with pytest.raises(InputError, match="DDP cannot share its group"):
        DistributedDataParallel(model, process_group=group, find_unused_parameters=True)(X)


def test_what_would_give_a_wrong_result_is_refused(world):
    world.run(refuse_locally)


def test_there_must_be_a_group():
    with pytest.raises(InputError, match="torchrun"):
        SparseMM(ones())


def lose_a_rank(how):
    """It returns how the others' next call ended. The module takes its time limit from the default group."""
    SparseMM(ones(cols=6), group_of(0, 1, 2))(operand())  # compiles, under a longer limit
    dist.barrier()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=10))
    adj = SparseMM(ones(cols=6))
    adj(operand())
    if dist.get_rank() == 1:
        return os._exit(1) if how == "dies" else time.sleep(15)
    return adj(operand())


@pytest.mark.parametrize("how", ["dies", "stalls"])
def test_the_others_fail_when_a_rank_is_lost(tmp_path, how):
    with World(3, tmp_path) as world:
        first, lost, last = world.outcomes(lose_a_rank, how)
    assert isinstance(lost, EOFError) if how == "dies" else lost is None
    assert isinstance(first, RuntimeError)
    assert isinstance(last, RuntimeError)
    assert how == "dies" or "10000ms" in f"{first}{last}"
