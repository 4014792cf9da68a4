"""Results and gradients equal those of one process."""

import copy
import io

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import sdtvm
from sdtvm.distributed import SparseMM, divide
from sdtvm.integrations.distributed import blocks, ranks
from sdtvm.testing.generate import star_stencil
from tests.integrations.distributed.world import World, group_of, listening_on

pytestmark = pytest.mark.slow


def rows_of(A, first, last):
    """In the order of A's entries."""
    chosen = np.flatnonzero((A.row >= first) & (A.row < last))
    own = A.data[chosen], (A.row[chosen] - first, A.col[chosen])
    return sp.coo_array(own, shape=(last - first, A.shape[1])), chosen


def scattered(rows, cols, dtype=np.float64, entries=300):
    """Unsorted, with repeats and empty rows."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=entries) + (1j * rng.normal(size=entries) if dtype == np.complex128 else 0)
    coordinates = rng.integers(rows // 2, size=entries) * 2, rng.integers(cols, size=entries)
    return sp.coo_array((values.astype(dtype), coordinates), shape=(rows, cols))


def dense_product(A, values, X):
    indices = tuple(torch.from_numpy(own).long() for own in A.coords)
    return values.new_zeros(A.shape).index_put(indices, values, accumulate=True) @ X


def compare(A, row_bounds, column_bounds=None, members=None, device="cpu", shape=(5,), reduce="sum"):
    """With the matrix's own values and with given ones, twice. It returns what this rank received."""
    group = members and group_of(*members)
    if (rank := dist.get_rank(group)) < 0:
        return None
    rows, columns = (slice(*own[rank : rank + 2]) for own in (row_bounds, column_bounds or row_bounds))
    own, entries = rows_of(A, rows.start, rows.stop)
    own_columns = column_bounds and columns.stop - columns.start
    adj = SparseMM(own, group, own_columns=own_columns, reduce=reduce).to(device)
    assert (adj.shape, adj.nnz, adj.rows) == (A.shape, A.nnz, range(rows.start, rows.stop))
    assert adj.columns == range(columns.start, columns.stop)

    torch.manual_seed(0)
    values = torch.from_numpy(A.data).clone().requires_grad_()
    X = torch.randn(*shape[:-1], A.shape[1], *shape[-1:], dtype=values.dtype, requires_grad=True)
    lengths = torch.from_numpy(np.bincount(A.row, minlength=A.shape[0])[A.row])
    Y = dense_product(A, values / lengths if reduce == "mean" else values, X)
    Y.backward(G := torch.randn_like(Y))

    def part(tensor, span):
        return (tensor[..., span, :] if shape else tensor[span]).detach().to(device)

    results = []
    for given in (None, *(values[entries].detach().to(device).requires_grad_() for _ in range(2))):
        own_x = part(X, columns).requires_grad_()
        (own_y := adj(own_x, given)).backward(part(G, rows))
        assert_close((own_y, own_x.grad), (part(Y, rows), part(X.grad, columns)))
        if given is not None:
            assert_close(given.grad.cpu(), values.grad[entries])
            results.append((own_y, own_x.grad, given.grad))
    assert_close(*results, rtol=0, atol=0)
    return adj.received


@pytest.mark.parametrize(
    ("members", "bounds"),
    [((2,), [0, 40]), ((1, 3), [0, 13, 40]), ((0, 2, 3), [0, 20, 20, 40]), (None, [0, 0, 9, 31, 40])],
)
def test_a_square_matrix_on_one_to_four_ranks(world, members, bounds):
    A = scattered(40, 40)
    received = [own for own in world.run(compare, A, bounds, None, members) if own]
    for rank, own in enumerate(received):
        named = np.unique(rows_of(A, *bounds[rank : rank + 2])[0].col)
        expected = np.diff(np.searchsorted(named, bounds)) * (np.arange(len(received)) != rank)
        assert own == expected.tolist()


@pytest.mark.parametrize("shape", [(30, 50), (50, 50)])
def test_the_columns_may_be_divided_apart_from_the_rows(world, shape):
    world.run(compare, scattered(*shape), [0, 10, 10, 22, shape[0]], [0, 0, 25, 26, 50])


@pytest.mark.parametrize("shape", [(), (0,), (2, 3, 5)])
def test_vectors_and_leading_dimensions(world, shape):
    world.run(compare, scattered(40, 40), [0, 10, 20, 30, 40], None, None, "cpu", shape)


@pytest.mark.parametrize("members", [(2,), None])
def test_the_mean_counts_the_entries_of_both_blocks(world, members):
    bounds = [0, 40] if members else [0, 10, 10, 30, 40]
    world.run(compare, scattered(40, 40), bounds, None, members, "cpu", (5,), "mean")


def test_complex_values(world):
    world.run(compare, scattered(40, 40, np.complex128), [0, 13, 40], None, (1, 3))


def test_a_mesh_receives_only_its_faces(world):
    A = sp.coo_array(star_stencil(4, 40), dtype=np.float64)
    received = world.run(compare, A, [0, 40, 80, 120, 160])
    assert received == [[0, 4, 0, 0], [4, 0, 4, 0], [0, 4, 0, 4], [0, 0, 4, 0]]


@pytest.mark.parametrize("A", [sp.coo_array((40, 40)), sp.coo_array(sp.eye_array(40))], ids=["empty", "eye"])
def test_ranks_that_need_nothing_of_one_another(world, A):
    assert not np.any(world.run(compare, A, [0, 10, 20, 30, 40]))


def follow_a_division(A, division):
    rank, X = dist.get_rank(), np.random.default_rng(0).normal(size=(A.shape[1], 5))
    adj = SparseMM(division.own_rows(A, rank), own_columns=len(division.columns(rank)))
    assert_close((adj @ torch.from_numpy(X[division.columns(rank)])).numpy(), (A @ X)[division.rows(rank)])
    return adj.received


@pytest.mark.parametrize("shape", [(60, 60), (40, 70)])
def test_a_division_foretells_what_the_ranks_receive(world, shape):
    division = divide(A := scattered(*shape), 4)
    assert world.run(follow_a_division, A, division) == division.received.tolist()


def own_tenth(A, device="cpu", **options):
    rows = slice(first := 10 * dist.get_rank(), first + 10)
    return SparseMM(rows_of(A, rows.start, rows.stop)[0], **options).to(device), rows


def record_the_order_of_work():
    adj, _ = own_tenth(scattered(40, 40))
    X, events = torch.ones(10, 5, dtype=torch.float64, requires_grad=True), []

    def note(patch, owner, name, event):
        original = getattr(owner, name)
        patch.setattr(owner, name, lambda *own: (events.append(event(*own)), original(*own))[1])

    def block_of(kernels, *_):
        return "diagonal" if kernels is adj.diagonal.matrix._kernels else "off-diagonal"

    with pytest.MonkeyPatch.context() as patch:
        note(patch, ranks.Ranks, "start_all_to_all", lambda *_: "send")
        note(patch, ranks.Transfer, "result", lambda *_: "wait")
        note(patch, type(adj.diagonal.matrix._kernels), "serving", block_of)
        patch.setattr(adj, "_prepare", lambda *_: None)
        adj(X).sum().backward()
    return events


def test_the_own_product_runs_while_rows_travel_in_both_passes(world):
    overlap = ["send", "diagonal", "wait"]
    assert world.run(record_the_order_of_work) == [[*overlap, "off-diagonal", "off-diagonal", *overlap]] * 4


def cancel_large_halves(device="cpu"):
    """Each block's share of a sum overflows float16, in the product and in its transpose."""
    count, rank = dist.get_world_size(), dist.get_rank()
    signs = (-1.0) ** np.arange(count)
    adj = SparseMM(sp.csr_array(np.outer(signs, signs)[[rank]] * 1000), dtype="float16").to(device)
    X = torch.full((1, 5), 1000, dtype=torch.float16, device=device, requires_grad=True)
    (Y := adj(X)).backward(X.detach())
    assert_close((Y, X.grad), (torch.zeros_like(X),) * 2)


def test_halves_are_rounded_once(world):
    world.run(cancel_large_halves)


def use_autocast_and_conversions():
    adj, rows = own_tenth(A := scattered(40, 40, np.float32))
    X = torch.linspace(-1, 1, 200).view(40, 5)
    expected = torch.from_numpy(A @ X.numpy())[rows]
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(adj(X[rows]), expected.bfloat16(), atol=0.05, rtol=0.02)
    assert_close(copy.deepcopy(adj).double()(X[rows].double()), expected.double(), atol=1e-5, rtol=0)
    assert_close(torch.compile(adj, backend="aot_eager")(X[rows]), expected)
    torch.save(adj, saved := io.BytesIO())
    with torch.inference_mode():
        assert_close(torch.load(io.BytesIO(saved.getvalue()), weights_only=False)(X[rows]), expected)
    adj.update_values(2 * torch.from_numpy(rows_of(A, rows.start, rows.stop)[0].data))
    assert_close(adj(X[rows]), 2 * expected)


def test_it_is_cast_copied_compiled_and_updated_as_a_module(world):
    world.run(use_autocast_and_conversions)


def take_each_layout(device="cpu"):
    own, rank = sp.coo_array(scattered(40, 40).tocsr()), dist.get_rank()
    first, last = (40 * (rank + end) // dist.get_world_size() for end in (0, 1))
    X, dense = torch.linspace(-1, 1, 200).double().view(40, 5), torch.from_numpy(own.toarray())[first:last]
    by_columns = sp.csc_array(dense.numpy())
    for A in (by_columns, dense.to(device).to_sparse(), dense.to(device).to_sparse_csr()):
        values = torch.from_numpy(A.data) if A is by_columns else A.values()
        adj, own_x = SparseMM(A).to(device), X[first:last].to(device)
        assert_close(adj(own_x).cpu(), dense @ X)
        assert_close(adj(own_x, 3 * values.to(device)).cpu(), 3 * dense @ X)


def test_values_keep_the_order_of_each_layout(world):
    world.run(take_each_layout)


class Network(nn.Module):
    """Its edges' weights come from a shared parameter."""

    def __init__(self, adj, checkpoints=False):
        super().__init__()
        torch.manual_seed(0)
        self.adj, self.first, self.second = adj, nn.Linear(3, 5), nn.Linear(5, 5)
        self.gate, self.checkpoints = nn.Parameter(torch.ones(())), checkpoints

    def forward(self, X, weights):
        hidden = self.adj(self.first(X), (self.gate * weights).sigmoid()).tanh()
        if self.checkpoints:
            return checkpoint(lambda own: self.adj(self.second(own)).tanh(), hidden, use_reentrant=False)
        return self.adj(self.second(hidden)).tanh()


def train_beside_ddp(bounds, device="cpu", checkpoints=False):
    A, (first, last) = scattered(40, 40), bounds[dist.get_rank() :][:2]
    X, weights = (
        torch.linspace(-1, 1, 120).double().view(40, 3).to(device),
        torch.tensor(A.data, device=device),
    )
    own, entries = rows_of(A, first, last)
    whole = Network(sdtvm.torch.SparseMM(A, persistent=False)).to(device, torch.float64)
    divided = DistributedDataParallel(Network(SparseMM(own), checkpoints).to(device, torch.float64))
    runs = (whole, X, weights, 1), (divided, X[first:last], weights[entries], dist.get_world_size())
    for model, *inputs, scale in runs:
        optimiser = torch.optim.SGD(model.parameters(), 0.002)
        for _ in range(3):
            optimiser.zero_grad()
            (model(*inputs).square().sum() * scale).backward()
            optimiser.step()
    assert whole.gate != 1
    assert_close(divided.module.state_dict(), whole.state_dict())


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_model_under_ddp_learns_what_one_process_does(world, checkpoints):
    world.run(train_beside_ddp, [0, 15, 15, 30, 40], "cpu", checkpoints)


class Branching(nn.Module):
    def __init__(self, adj):
        super().__init__()
        self.optional, self.adj, self.last = nn.Linear(5, 5), adj, nn.Linear(5, 5)

    def forward(self, X):
        return self.last(self.adj(X if dist.get_rank() == 1 else self.optional(X)))


def leave_a_parameter_unused(device="cpu"):
    """On one rank, which therefore starts DDP's reduction before the exchange, and the others after it."""
    with torch.inference_mode():
        adj, _ = own_tenth(scattered(*[10 * dist.get_world_size()] * 2), reduce="mean")
    model = Branching(adj).to(device, torch.float64)
    X = torch.ones(10, 5, dtype=torch.float64, device=device, requires_grad=True)
    (wrapped := DistributedDataParallel(model, find_unused_parameters=True))(X).sum().backward()
    return wrapped.module.optional.bias.grad.tolist()


def test_ddp_may_find_unused_parameters(world):
    first, *others = world.run(leave_a_parameter_unused)
    assert (others, any(first)) == ([first] * 3, True)


def name_columns_past_32_bits():
    """X repeats one number, and so takes no memory. Of the products, only the halo's runs."""
    rank, held = dist.get_rank(), 2**31 - 2
    columns = [(rank + 1) % 4 * held + held - 1, rank * held + 5, (rank + 2) % 4 * held]
    own = sp.csr_array(([1.0, 1.0, 10.0], columns, [0, 3]), shape=(1, 4 * held))
    indices = torch.tensor([[0, 0, 0], columns])
    for A in (own, torch.sparse_coo_tensor(indices, own.data, own.shape, check_invariants=True)):
        adj = SparseMM(A, own_columns=held)
        assert (adj.shape, adj.columns.start) == ((4, 4 * held), rank * held)
        assert sorted(adj._halo.wanted.tolist()) == [0, held - 1]
        assert adj.diagonal.matrix._kernels.matrix.pattern.indices.tolist() == [5]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(adj.diagonal, "prepare", lambda *_: None)
            patch.setattr(adj.diagonal, "forward", lambda X, _: X.new_zeros(1, 1))
            Y = adj(torch.tensor(rank, dtype=torch.float64).expand(held))
        assert Y.item() == (rank + 1) % 4 + 10 * ((rank + 2) % 4)


def test_global_sizes_have_64_bits(world):
    world.run(name_columns_past_32_bits)


def test_only_the_rows_of_a_face_are_added_to():
    own = blocks.OwnRows.of(sp.csr_array(star_stencil(4, 40))[40:80], None)
    _, off_diagonal, needed = blocks.split(own, range(40, 80))
    assert needed.tolist() == [*range(36, 40), *range(80, 84)]
    assert off_diagonal.rows.tolist() == [*range(4), *range(36, 40)]


def test_the_ranks_listen_on_loopback_alone(world):
    world.run(dist.barrier)
    assert listening_on(process.pid for process in world.processes) == {"127.0.0.1"}


def call_on_the_cpu():
    own_tenth(scattered(20, 20))[0](torch.ones(10, 5, dtype=torch.float64))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("backend", "count"), [("nccl", 1), ("gloo", 2), ("nccl", 2)])
def test_on_a_real_gpu(tmp_path, backend, count):
    bounds = [0, 40] if count == 1 else [0, 13, 40]
    with World(count, tmp_path, backend) as world:
        world.run(compare, scattered(40, 40), bounds, None, None, "cuda")
        world.run(train_beside_ddp, bounds, "cuda")
        world.run(take_each_layout, "cuda")
        if count == 2:
            world.run(compare, scattered(40, 40), [0, 0, 40], None, None, "cuda")
            mesh = sp.coo_array(star_stencil(4, 40), dtype=np.float64)
            world.run(compare, mesh, [0, 80, 160], None, None, "cuda")
            world.run(cancel_large_halves, "cuda")
            assert len(set(map(tuple, world.run(leave_a_parameter_unused, "cuda")))) == 1
        if (backend, count) == ("nccl", 2):
            assert all("cannot send tensors on cpu" in str(own) for own in world.outcomes(call_on_the_cpu))
