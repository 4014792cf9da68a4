"""Spot checks of the laws that let passes split a row's reduction in any way."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.errors import InputError
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ops.algebra import Algebra
from sdtvm.storage.cache import Folder
from sdtvm.storage.derived import derived

if TYPE_CHECKING:
    from tvm.ir import Expr

# A combiner may be meant for one sign only, as max is with an identity of 0. So one lawful set is enough.
_SAMPLES = ((0.125, 0.5, 0.75), (-0.125, -0.5, -0.75))

_close = partial(math.isclose, rel_tol=1e-4, abs_tol=1e-6)


def checked_algebra(name: str, algebra: Algebra) -> Algebra:
    """The algebra, safe to split. One seen to break a law is refused: its result would depend on the plan."""
    identity, key = algebra.identity, ["laws", algebra.widest_dtype, algebra.key(algebra.widest_dtype)]
    breaches, is_neutral = json.loads(derived(key, partial(_spot_check, algebra), Folder.OPERATORS))
    if all(breaches):
        raise InputError(
            f"the combiner of {name} cannot be split among threads: {breaches[0]}; "
            "use an associative and commutative one, with its neutral element as the identity"
        )
    if is_neutral:
        return algebra

    # Idle lanes combine two identities, of which a formula such as log-sum-exp makes NaN.
    def guarded(left: Expr, right: Expr) -> Expr:
        folded = algebra.fold(left, right)
        return tirx.Select(tirx.EQ(left, ir.const(identity, left.ty.dtype)), right, folded)

    return Algebra(algebra.apply, guarded, identity)


def _spot_check(algebra: Algebra) -> bytes:
    """As JSON: the breach on each set of samples, and whether two identities combine to the identity."""
    combine, identity = _compile_combiner(algebra), algebra.identity
    breaches = [_breach(combine, identity, samples) for samples in _SAMPLES]
    return json.dumps([breaches, combine(identity, identity) == identity]).encode()


def _compile_combiner(algebra: Algebra) -> Callable[[float, float], float]:
    trace = algebra.traced(algebra.widest_dtype)
    func = tirx.PrimFunc([trace.first, trace.second], tirx.Return(trace.combiner), trace.combiner.ty)
    try:
        return tirx.build(func.with_attr("global_symbol", "main"), target="llvm")["main"]
    except Exception as error:  # TVM raises many kinds
        raise InputError(
            f"the operator's combiner does not compile ({error}); use T's own functions"
        ) from error


def _breach(
    combine: Callable[[float, float], float], identity: float, samples: tuple[float, ...]
) -> str | None:
    for a, b, c in itertools.product(samples, repeat=3):
        if not _close(combine(identity, a), a):
            return f"{identity} is not the identity, as combined with {a} it gives {combine(identity, a)}"
        if not _close(combine(a, b), combine(b, a)):
            return f"it is not commutative on {a} and {b}"
        if not _close(combine(combine(a, b), c), combine(a, combine(b, c))):
            return f"it is not associative on {a}, {b} and {c}"
    return None
