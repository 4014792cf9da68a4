"""The swizzle. The emulator also stops any transposing load whose rows share banks."""

import numpy as np
import pytest

from sdtvm.codegen.tensor_core.stage import swizzle


def addresses(width, itemsize):
    """In bytes, for 16 rows."""
    return itemsize * np.array(
        [[int(swizzle(width, itemsize, r, c)) for c in range(width)] for r in range(16)]
    )


def conflicts(starts, size):
    """How many of the words of these accesses meet a bank that another has taken."""
    banks = (np.ravel(starts)[:, None] + np.arange(0, size, 4)) // 4 % 32
    return banks.size - len(np.unique(banks))


@pytest.mark.parametrize("width", [16, 32, 64, 256])
def test_half_precision_is_written_and_transposed_without_conflicts(width):
    placed = addresses(width, 2)
    assert sorted(placed.ravel()) == list(range(0, 2 * placed.size, 2))
    vectors = placed[:, ::8]
    assert (placed.reshape(16, -1, 8) == vectors[..., None] + np.arange(0, 16, 2)).all()
    assert not any(conflicts(run, 16) for run in vectors.reshape(-1, 8))
    assert not any(conflicts(matrix, 16) for matrix in vectors.T.reshape(-1, 8))
    assert conflicts(np.arange(8) * width * 2, 16), "unswizzled rows should conflict"


@pytest.mark.parametrize("width", [32, 128])
def test_tf32_pairs_are_loaded_without_conflicts(width):
    """Half a warp is served at once: 4 pairs of columns, in every other row of 8."""
    placed = addresses(width, 4)
    for top in (0, 1, 8, 9):
        assert not any(
            conflicts(placed[top : top + 8 : 2, left : left + 8 : 2], 8) for left in range(0, width, 8)
        )
