"""Random pairs through random plans. The seeds are fixed, so a failure repeats."""

import numpy as np
import pytest

from sdtvm.testing.awkward import shuffled, whole_numbers, with_lengths
from sdtvm.testing.awkward_pairs import with_values
from tests.support.plans import SPGEMM_STRATEGIES
from tests.support.product_plans import LEAST_BYTES, small_plan
from tests.support.products import assert_multiplies, assert_product, poisoned, product_of


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_matrix(rng, rows, cols, longest):
    """Most rows are short. Their ceilings differ, so some matrices are even and others have hubs."""
    ceilings = rng.choice([pick(rng, 2, 5, 12), longest], rows, p=[0.8, 0.2])
    A = with_lengths(rng.integers(0, ceilings + 1), cols, seed=rng.integers(100))
    return pick(rng, lambda A: A, shuffled)(A)


def random_plan(rng, is_gpu):
    """Any settings that the bins accept, not just those that the strategies offer."""
    return small_plan(
        pick(rng, *(name for name in SPGEMM_STRATEGIES if is_gpu or name != "product_map")),
        pick(rng, *(LEAST_BYTES, 5000, 9000, 40_000) if is_gpu else (128, 200, 1000, 40_000)),
        atomics=pick(rng, False, True),
        products_per_thread=pick(rng, 1, 4, 16, 1000),
        masks_per_thread=pick(rng, 1, 4, 16, 1000),
        merged_products=pick(rng, 0, 8, 1000),
        sweep=pick(rng, 0, 1, 4, 100),
        slack=pick(rng, 1, 2, 64),
        compression=pick(rng, 1, 2, 8, 1000),
        wide_from=pick(rng, 1, 48, 1 << 30),
        share_products=pick(rng, 50, 300, 1 << 16, 1 << 16),
    )


def check_random_product(backend, seed, scale):
    rng, is_gpu = np.random.default_rng(seed), backend.target != "llvm"
    inner = int(rng.integers(1, 40 * scale))
    A = random_matrix(rng, rng.integers(1, 12 * scale), inner, pick(rng, 4, 30 * scale))
    B = random_matrix(rng, inner, pick(rng, 1, 40, 300, 3000, 50_000), pick(rng, 6, 60, 200 * scale))
    plan, dtype = random_plan(rng, is_gpu), pick(rng, "float32", "float64")
    limit = pick(rng, None, None, 64, 6000, 30_000) if is_gpu else None
    kernel = backend.build("spgemm", A, B=B, dtype=dtype, memory_limit=limit, plan=plan)
    assert limit is None or kernel.workspace_bytes <= limit, f"seed {seed}"
    assert_multiplies(backend, kernel, product_of(A, B), note=f"seed {seed}")
    if not backend.is_emulated:
        C = kernel()
        a, b = (whole_numbers(M.nnz, dtype, seed) for M in (A, B))
        kernel.update_values(a, b)
        expected = product_of(with_values(A, a), with_values(B, b))
        assert_product(kernel(out=poisoned(C)), expected, dtype, note=f"seed {seed}")


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(4))
def test_any_plan_gives_the_structural_product(backend, batch):
    count, scale = (12, 1) if backend.is_emulated else (50, 4)
    for seed in range(batch * count, (batch + 1) * count):
        check_random_product(backend, seed, scale)
