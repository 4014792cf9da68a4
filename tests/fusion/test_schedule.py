"""What a function costs: its barriers, and the vectors that it stores."""

import numpy as np

from sdtvm import break_if, repeat
from sdtvm.fusion.graph import Argument, Role
from sdtvm.fusion.schedule import Schedule
from sdtvm.fusion.trace import trace
from sdtvm.linalg import _run

CSR, VECTOR, NUMBER = (Argument(role, "float64") for role in (Role.CSR, Role.VECTOR, Role.NUMBER))
NONE = Argument(Role.CONSTANT)


def schedule_of(function, *arguments):
    return Schedule(trace(function, arguments)[0])


def loop_of(method, M=NONE):
    arguments = Argument(Role.CONSTANT, constant=method), CSR, VECTOR, NONE, *[NUMBER] * 3, M, NONE
    return [own for own in schedule_of(_run.__wrapped__, *arguments).phases if own.after_loop]


def test_a_product_shares_its_phase_with_updates_and_dots():
    def step(A, x, y):
        z = 2 * (A @ x) + y
        return z, z @ x, np.linalg.norm(z)

    work, totals = schedule_of(step, CSR, VECTOR, VECTOR).phases
    assert (len(work.products), len(work.stores), len(work.reductions)) == (1, 1, 2)
    assert totals.products == totals.stores == totals.reductions == []


def test_conjugate_gradients_has_three_phases_and_stores_only_its_state():
    phases = loop_of("cg")
    assert [(len(own.products), len(own.stores), len(own.reductions)) for own in phases] == [
        (1, 0, 1),
        (0, 2, 1),
        (0, 1, 0),
    ]
    assert len(loop_of("cg", Argument(Role.CONSTANT, constant="jacobi"))) == 3


def test_bicgstab_has_five_phases():
    assert len(loop_of("bicgstab")) == 5


def test_what_no_result_needs_is_not_computed():
    (phase,) = schedule_of(lambda A, x: [A @ x, x.sum(), x + 1][2], CSR, VECTOR).phases
    assert phase.products == phase.reductions == []


def test_a_state_is_not_overwritten_while_other_blocks_gather_it():
    def power(A, x):
        def step(x, count):
            break_if(count == 3, x)
            return A @ x + x, count + 1

        return repeat(step, x, 0)

    schedule = schedule_of(power, CSR, VECTOR)
    product, update = (own for own in schedule.phases if own.after_loop)
    state = schedule.graph.loops[0].body.start
    assert product.products
    assert state not in dict(product.stores)
    assert state in dict(update.stores)
