"""Operands for attention, and what it means in NumPy."""

import numpy as np


def operands(A, heads, width, key_width=None, dtype=np.float32, seed=0):
    """Q, K, V and a bias."""
    (rows, cols), keys, rng = A.shape, key_width or width, np.random.default_rng(seed)
    shapes = (rows, heads, keys), (cols, heads, keys), (cols, heads, width), (A.nnz, heads)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def attended(A, Q, K, V, bias=0, score=None):
    """`score` takes the queries and the keys of all entries, and the bias."""
    (row, col), (Q, K, V) = A.tocoo().coords, (own.astype(np.float64) for own in (Q, K, V))
    bias = np.asarray(bias, np.float64)
    scores = score(Q[row], K[col], bias) if score else (Q[row] * K[col]).sum(-1) / Q.shape[-1] ** 0.5 + bias
    np.maximum.at(peaks := np.full(Q.shape[:2], -np.inf), row, scores)
    np.add.at(totals := np.zeros(Q.shape[:2]), row, weights := np.exp(scores - peaks[row]))
    np.add.at(Y := np.zeros((len(Q), *V.shape[1:])), row, (weights / totals[row])[..., None] * V[col])
    return Y
