"""A check, several times faster than parsing, that text holds nothing but plainly written numbers.

Every line is matched at once. A mask has one bit for each byte of the text, and a mask of cursors
has one bit set in each line that still matches. Adding the cursors to the mask of digits carries
each cursor to the end of its run:

    text      12 345\\n6 78
    digits    11.111 .1.11
    cursors   1..... .1...
    after     ..1... ..1..
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.uint64]


def are_plain(text: bytes, kinds: Sequence[str]) -> bool:
    """Whether each line is blank or has one decimal number for each of NumPy's kinds "u", "i" and "f".

    `text` ends in a newline. Rare spellings, such as "+1", "inf" or a hundred digits, are not plain.
    """
    codes = np.frombuffer(text, np.uint8)
    flags = np.zeros(len(text) + -len(text) % 64, bool)

    def where(compare: np.ufunc, left: NDArray, right: int) -> Mask:
        compare(left, right, out=flags[: len(text)])
        return np.packbits(flags, bitorder="little").view("<u8")

    def mask(characters: bytes) -> Mask:
        found = [where(np.equal, codes, code) for code in characters if code in text]
        return reduce(np.bitwise_or, found) if found else np.zeros(len(flags) // 64, np.uint64)

    digit, newline = where(np.less, codes - ord("0"), 10), mask(b"\n")
    space, minus, carriage_return = mask(b" \t"), mask(b"-"), mask(b"\r")
    point, exponent, sign = mask(b"."), mask(b"eE"), minus | mask(b"+")

    starts = _step(newline)
    starts[0] |= 1
    cursors = starts = _any(starts, space)
    for position, kind in enumerate(kinds):
        if position:
            cursors = _some(cursors, space)
        if kind != "u":
            cursors = _optional(cursors, minus)
        if kind != "f":
            cursors = _some(cursors, digit)
            continue
        fraction_only = _some(_step(cursors & point), digit)
        cursors = _any(_optional(_some(cursors, digit), point), digit) | fraction_only
        cursors = cursors & ~exponent | _some(_optional(_step(cursors & exponent), sign), digit)
    ends = _optional(_any(cursors, space), carriage_return) | _optional(starts, carriage_return)
    return not (newline & ~ends).any()


def _add(left: Mask, right: Mask) -> Mask:
    """A carry crosses one word. One that would cross two is lost, and its line fails to match."""
    total = left + right
    total[1:] += (total[:-1] < left[:-1]).astype(np.uint64)
    return total


def _step(cursors: Mask) -> Mask:
    return _add(cursors, cursors)


def _optional(cursors: Mask, wanted: Mask) -> Mask:
    """Like `?` in a regular expression."""
    moving = cursors & wanted
    return _add(cursors, moving) if moving.any() else cursors


def _any(cursors: Mask, wanted: Mask) -> Mask:
    """Like `*`."""
    return _add(cursors, wanted) & ~wanted if (cursors & wanted).any() else cursors


def _some(cursors: Mask, wanted: Mask) -> Mask:
    """Like `+`."""
    return _add(cursors & wanted, wanted) & ~wanted
