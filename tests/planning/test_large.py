"""When an untuned build clusters, and what the shipped models then pick."""

from functools import cache

import pytest

import sdtvm
from sdtvm.cost_model.families import HALF_FAMILIES, LARGE_FAMILIES
from sdtvm.errors import OutOfMemory
from sdtvm.machine.target import as_target
from sdtvm.planning import planner
from sdtvm.planning.planner import Planner
from sdtvm.planning.space import TaskSpace
from sdtvm.planning.untuned import untuned_pick
from sdtvm.task import make_task
from sdtvm.testing.generate import community_graph, renumbered, scattered, stencil
from sdtvm.tuning.collect import orders
from sdtvm.tuning.sampling import first_plans, leaders_plans

GPU = "cuda -arch=sm_90"


def space_of(A, target=GPU, **options):
    return TaskSpace(make_task("spmm", A, k=32, target=target, **options)[0])


@cache
def graph():
    return community_graph(60_000, 300, 6000, 12)


def test_only_a_large_scattered_matrix_with_many_calls_on_a_gpu_is_clustered(set_constants):
    A = renumbered(stencil(12))
    assert not Planner(space_of(A)).clusters
    set_constants(planner, _CLUSTERED_ENTRIES=A.nnz)
    assert Planner(space_of(A)).clusters
    assert Planner(space_of(A, calls=10**6)).clusters
    assert not Planner(space_of(A, calls=100)).clusters
    assert not Planner(space_of(A, "llvm")).clusters
    assert not Planner(space_of(stencil(12))).clusters


@pytest.mark.slow
def test_a_graph_with_communities_gets_clustered_tiles_unless_that_is_ruled_out():
    def pick(**options):
        return untuned_pick(space_of(graph(), **options).task)[0]

    assert (pick().strategy, pick().reorder) == ("column_tiles", True)
    assert not pick(calls=100).reorder
    assert not pick(reorder=False).reorder


def test_large_and_half_precision_families_are_collected_on_a_gpu_alone():
    on_gpu, on_cpu = ({order.family for order in orders(None, as_target(own))} for own in (GPU, "llvm"))
    assert on_gpu - on_cpu == {*HALF_FAMILIES, *LARGE_FAMILIES}


def test_their_plans_are_those_that_a_build_weighs():
    space = space_of(renumbered(stencil(12)))
    firsts = first_plans(space, is_large=True)
    assert len(set(map(planner.Branch.of, firsts))) == len(firsts)
    given, reordered = (next(plan for plan in firsts if plan.reorder == own) for own in (False, True))
    plans = leaders_plans(space, dict.fromkeys(firsts, 9.0) | {given: 2.0, reordered: 1.0}, others=0)
    weighed = (plan for own in (given, reordered) for plan in space.first_offered(planner.Branch.of(own)))
    assert set(plans) == set(filter(space.fits, weighed))


def test_a_gpu_without_room_to_cluster_or_to_sort_gets_another_plan(set_constants, monkeypatch):
    def run_out(*_):
        asked.append(True)
        raise OutOfMemory("no room")

    set_constants(planner, _CLUSTERED_ENTRIES=0)
    monkeypatch.setattr("sdtvm.runtime.limits.Limits.cache_share_bytes", 1000)
    for name in ("strategy.reordering.cluster", "formats.column_tiles.cut_at_tiles"):
        monkeypatch.setattr(f"sdtvm.{name}", run_out)
    A, asked = scattered((300, 9000), 300), []
    plan = Planner(space_of(A)).first_plan
    assert asked
    assert not plan.reorder
    assert plan.strategy != "column_tiles"
    with pytest.raises(OutOfMemory):
        Planner(space_of(A, strategy="column_tiles")).first_plan  # noqa: B018


@pytest.mark.parametrize(("reorder", "expected"), [(False, False), (True, None), (None, None)])
def test_a_ban_on_reordering_holds_for_the_transpose(reorder, expected):
    f = sdtvm.build("spmv", stencil(4), target="llvm", reorder=reorder)
    assert f.T._side.recipe.task.reorder is expected
