"""What `accelerate` keeps of a model, what it leaves to PyG, and how it follows a graph."""

import copy
import gc
import inspect
import pickle
import sys
import weakref

import pytest
import torch
from torch_geometric import EdgeIndex, nn
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import to_torch_csr_tensor

import sdtvm
from sdtvm.integrations.torch import graphs
from sdtvm.pyg import NotAccelerated, accelerate
from tests.integrations.pyg.twins import FEATURES as F
from tests.integrations.pyg.twins import NODES, assert_alike, edges, outcome, reals, strictly, twins
from tests.support.processes import printed


@pytest.fixture
def groupings(monkeypatch):
    made, group = [], graphs.group
    monkeypatch.setattr(
        graphs, "group", lambda *given: made.append(weakref.ref(tensor := group(*given))) or tensor
    )
    return made


@pytest.mark.parametrize("kind", [nn.GCN, nn.GraphSAGE, nn.GIN, nn.GAT])
def test_a_whole_model_keeps_its_parameters_keys_and_calls(device, kind):
    plain, fast = pair = twins(kind(F, 8, 2, 3), device)
    parameters = list(fast.parameters())
    assert accelerate(fast) is fast
    assert all(own is same for own, same in zip(parameters, fast.parameters(), strict=True))
    assert (list(fast.state_dict()), repr(fast)) == (list(plain.state_dict()), repr(plain))
    assert isinstance(fast.convs[0], type(plain.convs[0]))
    for made in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert type(made.convs[0]).__module__.startswith("sdtvm")
        assert_alike((pair[0], made), reals(device, NODES, F), edges(device))


def test_each_forward_has_pygs_parameters():
    for own in sdtvm.integrations.pyg.layer.Accelerated.__subclasses__():
        ours, theirs = (
            inspect.signature(kind.forward).parameters.values() for kind in (own, own.__bases__[-1])
        )
        assert [(one.name, one.default) for one in ours] == [(one.name, one.default) for one in theirs]


def test_lazy_layers_in_a_heterogeneous_model(device):
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    model = nn.HeteroConv(
        {kinds[0]: nn.SAGEConv(-1, 4), kinds[1]: nn.GATConv((-1, -1), 4, add_self_loops=False)}
    )
    x = {"a": reals(device, NODES, F), "b": reals(device, 25, 3)}
    edge_index = {kinds[0]: edges(device, NODES, 25), kinds[1]: edges(device, 25, NODES)}
    plain, fast = copy.deepcopy(model).to(device, torch.float64), accelerate(model).to(device, torch.float64)
    got = strictly(fast)(x, edge_index)
    plain.load_state_dict(fast.state_dict())
    torch.testing.assert_close(got, plain(x, edge_index))


def test_it_names_the_layers_that_it_leaves():
    class Own(nn.GCNConv):
        pass

    layers = {
        "a": nn.ChebConv(F, 2, 2),
        "b": nn.SAGEConv(F, 2, "lstm"),
        "c": Own(F, 2),
        "d": nn.GCNConv(F, 2),
    }
    with pytest.warns(
        NotAccelerated, match=r"a \(ChebConv\).*\n.*b \(SAGEConv\).*LSTM.*\n.*c \(Own\): a subclass.*$"
    ):
        accelerate(torch.nn.ModuleDict(layers))
    with pytest.warns(NotAccelerated, match="no PyG layer"):
        accelerate(torch.nn.Linear(2, 2))
    with pytest.raises(sdtvm.InputTypeError, match="takes a torch module"):
        accelerate([nn.GCNConv(F, 2)])


def test_a_call_that_it_does_not_serve_runs_as_before_and_says_why():
    (plain, fast), x, edge_index = twins(nn.GATConv(F, 4), "cpu"), reals("cpu", NODES, F), edges("cpu")
    calls = {
        "attention weights": lambda layer: layer(x, edge_index, return_attention_weights=True),
        "no dense tensor": lambda layer: layer(x, to_torch_csr_tensor(edge_index, size=NODES)),
        "as_tensor": lambda layer: layer(x, EdgeIndex(edge_index)),
        "torch.func": lambda layer: torch.func.jvp(lambda own: layer(own, edge_index), (x,), (x,)),
    }
    for reason, call in calls.items():
        with pytest.warns(NotAccelerated, match=reason):
            torch.testing.assert_close(call(fast), call(plain))
    fast.register_message_forward_hook(lambda _layer, _inputs, message: 0 * message)
    with pytest.warns(NotAccelerated, match="hooks"):
        torch.testing.assert_close(fast(x, edge_index), fast.bias.expand(NODES, -1))
    with pytest.warns(NotAccelerated, match="shape"), pytest.raises((ValueError, RuntimeError, IndexError)):
        twins(nn.SAGEConv(F, 2), "cpu")[1](x, edge_index.T)


def test_a_fixed_graph_is_grouped_once_and_goes_with_its_edges(device, groupings):
    (_, model), x, edge_index = twins(nn.GCN(F, 8, 3), device), reals(device, NODES, F), edges(device)
    for _ in range(2):
        outcome(model, x, edge_index)
    assert len(groupings) == 1
    gc.disable()
    try:
        del edge_index
        assert groupings[0]() is None
    finally:
        gc.enable()


def test_training_after_inference_gets_the_transpose(device):
    pair, x, edge_index = twins(nn.GATConv(F, 4), device), reals(device, NODES, F), edges(device)
    for mode in (torch.inference_mode, torch.no_grad):
        with mode():
            torch.testing.assert_close(*(layer(x, edge_index) for layer in pair))
    assert_alike(pair, x, edge_index)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_graph_that_is_changed_in_place_is_noticed(device, mode):
    pair, x = twins(nn.GCNConv(F, 4), device), reals(device, NODES, F)
    changes = [lambda own: own.copy_(edges(device, seed=1)), lambda own: own[0, :50].zero_()]
    changes += [lambda own: setattr(own, "data", edges(device, seed=2))]
    changes += [lambda own: own.numpy()[1, :50].fill(1)] * (device.type == "cpu")
    with mode():
        pair[1](x, edge_index := edges(device))
        for change in changes:
            change(edge_index)
            torch.testing.assert_close(*(layer(x, edge_index) for layer in pair))


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("change", ["source", "target", "loop", "far", "type"])
def test_a_write_that_torch_misses_never_gives_the_old_graphs_result(
    anywhere, request, monkeypatch, flow, change
):
    if "cpu" in request.node.name:
        pytest.skip("the CPU follows it")
    monkeypatch.setattr(graphs._Memo, "holds_for", lambda *_: True)  # the emulator's tensors are compared
    edge_index, x = edges(anywhere).T.contiguous().T, reals(anywhere, NODES, F)
    edge_index[:, :2] = torch.tensor([[1, 4], [9, 4]])
    types = [edge_index[0] % 3] * (change == "type")
    pair = twins(nn.RGCNConv(F, 4, 3, flow=flow) if types else nn.GCNConv(F, 4, flow=flow), anywhere)
    for _ in range(3):
        assert_alike(pair, x, edge_index, *types)
    written, place = {"source": (0, 0), "target": (1, 0), "loop": (1, 1), "far": (1, 0)}.get(change, (0, 0))
    (types[0].data if types else edge_index.data[written])[place] += 2**32 if change == "far" else 1
    assert pair[1](x, edge_index, *types).isnan().all()
    with pytest.raises(sdtvm.InputError, match=r"written through \.data"):
        pair[1](x, edge_index, *types)
    assert_alike(pair, x, edge_index % NODES if change == "far" else edge_index, *types)


def test_a_result_may_be_changed_in_place(device):
    for layer in (
        nn.GATConv(F, 4, bias=False),
        nn.TransformerConv(F, 4, root_weight=False),
        nn.SimpleConv("max"),
    ):
        (plain, fast), x = twins(layer, device), reals(device, NODES, F)
        gradients = (
            torch.autograd.grad(own.sum(), x)
            for own in (plain(x, edges(device)).relu(), fast(x, edges(device)).relu_())
        )
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("wrong", [-1, NODES, 2**32 + 1])
def test_an_index_out_of_range_is_named_and_nothing_is_lost(anywhere, request, wrong):
    pair, x, edge_index = twins(nn.GCNConv(F, 4), anywhere), reals(anywhere, NODES, F), edges(anywhere)
    edge_index[1, 17] = wrong
    if "cpu" in request.node.name:
        with pytest.raises(
            sdtvm.InputError, match=rf"edge_index\[1, 17\] is {wrong}, and there are {NODES} nodes"
        ):
            pair[1](x, edge_index)
    else:
        assert pair[1](x, edge_index).isnan().all()
        with pytest.raises(sdtvm.InputError, match="an earlier call"):
            pair[1](x, edge_index)
    assert_alike(pair, x, edges(anywhere))


def test_new_graphs_of_new_sizes_compile_nothing_and_never_wait(device, monkeypatch):
    model = torch.nn.ModuleList(
        [nn.GCNConv(F, F), nn.SAGEConv(F, F, "max"), nn.GATConv(F, 2, 3), nn.GATv2Conv(F, 2, 3)]
    )
    _, model = twins(model, device)

    def step(nodes, count):
        x, edge_index = reals(device, nodes, F), edges(device, nodes, nodes, count)
        weights = torch.ones(edge_index.shape[1], dtype=x.dtype, device=device, requires_grad=True)
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            model[0](sum(layer(x, edge_index) for layer in model), edge_index, weights).sum().backward()
        finally:
            if device.type == "cuda":
                torch.cuda.set_sync_debug_mode("default")
        return x.grad

    step(NODES, 100)
    for module in ("sdtvm.compiler.binaries", "sdtvm.parallel.kernel"):
        monkeypatch.setattr(sys.modules[module], "derived", lambda *_: pytest.fail("it looked for a binary"))
    monkeypatch.setattr("sdtvm.runtime.gpu.Gpu._finish_setup", lambda *_: pytest.fail("it waited"))
    for sizes in ((9, 0), (700, 3000), (5000, 40_000)):
        assert step(*sizes).isfinite().all()


def test_attention_dropout_follows_the_mode_and_the_seed(device):
    (plain, fast), x, edge_index = (
        twins(nn.GATConv(F, 4, 3, dropout=0.5), device),
        reals(device, NODES, F),
        edges(device),
    )
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(fast(x, edge_index))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])
    assert_alike((plain.eval(), fast.eval()), x, edge_index)


def test_appnp_drops_edges_while_training(device):
    (_, fast), x = twins(nn.APPNP(2, 0.25, dropout=1.0), device), reals(device, NODES, F)
    torch.testing.assert_close(fast(x, edges(device)), 0.25 * x)


def mixed_model():
    layers = [nn.GCNConv(F, F), nn.GATConv(F, 2, 3), nn.SAGEConv(F, F, "max"), nn.GATv2Conv(F, 2, 3)]
    return nn.Sequential("x, edge_index", [(layer, "x, edge_index -> x") for layer in layers])


@pytest.mark.slow
def test_torch_compile_takes_it_whole_for_graphs_of_any_size(device):
    plain, fast = twins(mixed_model(), device)
    fast.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes in (NODES, 90):
        assert_alike((plain, fast), reals(device, nodes, F), edges(device, nodes, nodes, 3 * nodes))


@pytest.mark.slow
def test_an_exported_model_runs_on_another_graph_in_another_process(device, tmp_path):
    plain, fast = twins(mixed_model(), device)
    sizes = (({0: torch.export.Dim.DYNAMIC}, {1: torch.export.Dim.DYNAMIC}),)
    program = torch.export.export(
        fast, (reals(device, NODES, F).detach(), edges(device)), dynamic_shapes=sizes
    )
    assert "sdtvm.attend" in str(program)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save(inputs := (reals(device, 90, F).detach(), edges(device, 90, 90, 300)), tmp_path / "inputs.pt")
    result = printed(
        "import json, torch, sdtvm.torch\n"
        f"model = torch.export.load({str(tmp_path / 'model.pt2')!r}).module()\n"
        f"print(json.dumps(model(*torch.load({str(tmp_path / 'inputs.pt')!r})).tolist()))"
    )
    torch.testing.assert_close(torch.tensor(result, dtype=torch.float64), plain(*inputs).cpu())


def test_a_cuda_graph_follows_new_edges(cuda):
    pair, x, edge_index = twins(nn.GAT(F, 8, 2), cuda), reals(cuda, NODES, F), edges(cuda)
    with torch.no_grad():
        pair[1](x, edge_index)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = pair[1](x, edge_index)
        edge_index.copy_(edges(cuda, seed=1))
        graph.replay()
        torch.testing.assert_close(result, pair[0](x, edge_index))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_torch_jit_is_refused():
    _, fast = twins(nn.SAGEConv(F, 2), "cpu")
    for convert in (
        torch.jit.script,
        lambda layer: torch.jit.trace(layer, (reals("cpu", NODES, F), edges("cpu"))),
    ):
        with pytest.raises(sdtvm.InputError, match=r"torch\.jit cannot"):
            convert(fast)


def test_a_copy_can_be_explained():
    plain, fast = twins(nn.GCNConv(F, 3), "cpu")
    pair, x, edge_index = (plain, copy.deepcopy(fast)), reals("cpu", NODES, F), edges("cpu")
    mask = torch.rand(edge_index.shape[1])
    for layer in pair:
        set_masks(layer, mask, edge_index, apply_sigmoid=False)
    with pytest.warns(NotAccelerated, match="being explained"):
        torch.testing.assert_close(*(layer(x, edge_index) for layer in pair))


def test_a_hook_on_the_aggregation_is_called():
    layer, calls = accelerate(nn.SimpleConv()), []
    layer.aggr_module.register_forward_hook(lambda *_: calls.append(1))
    with pytest.warns(NotAccelerated, match="aggregation's hooks"):
        layer(reals("cpu", NODES, F), edges("cpu"))
    assert calls


def test_a_batch_of_gradients_is_refused():
    layer, edge_index = accelerate(nn.SimpleConv()), edges("cpu")
    with pytest.raises(sdtvm.InputError, match="leave out vectorize"):
        torch.autograd.functional.jacobian(
            lambda x: layer(x, edge_index), reals("cpu", NODES, F), vectorize=True
        )


@pytest.mark.slow
def test_edges_that_a_compiled_cuda_graph_writes_anew_are_followed(cuda):
    plain, fast = twins(nn.SimpleConv(), cuda)
    shifted, x = torch.compile(lambda given: given + 1, mode="reduce-overhead"), reals(cuda, NODES, F)
    for seed in range(6):
        torch.compiler.cudagraph_mark_step_begin()
        edge_index = shifted(edges(cuda, seed=seed))
        torch.testing.assert_close(fast(x, edge_index), plain(x, edge_index))


def test_a_compiled_layer_reports_an_index_out_of_range(cuda):
    layer, x = torch.compile(accelerate(nn.SimpleConv()), backend="eager"), reals(cuda, NODES, F)
    assert layer(x, edges(cuda) + 10).isnan().all()
    with pytest.raises(sdtvm.InputError, match="an earlier call"):
        layer(x, edges(cuda))
