"""A matrix and its settings as words, for an exported program: an .npz file, after its length."""

from __future__ import annotations

import io
import json
from dataclasses import asdict

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from sdtvm.analysis.intake import matrix_of
from sdtvm.errors import InputError
from sdtvm.integrations.torch.kernels import Kernels, Settings, coordinates

FORMAT = 1


def encoded(kernels: Kernels) -> NDArray[np.int64]:
    pattern, file = kernels.matrix.pattern, io.BytesIO()
    indices, values = np.asarray(coordinates(pattern)), np.asarray(kernels.matrix.values)
    header = {"format": FORMAT, "shape": pattern.shape, "settings": asdict(kernels.settings)}
    np.savez(file, header=json.dumps(header, default=np.generic.item), indices=indices, values=values)
    length = file.tell()
    return np.append(np.int64(length), np.frombuffer(file.getvalue() + bytes(-length % 8), np.int64))


def decoded(words: NDArray[np.int64]) -> Kernels:
    with np.load(io.BytesIO(words[1:].tobytes()[: words[0]])) as stored:
        header, values, indices = json.loads(str(stored["header"])), stored["values"], stored["indices"]
    if header["format"] > FORMAT:
        raise InputError(f"the exported matrix has the format {header['format']}; upgrade sdtvm")
    A = scipy.sparse.coo_array((values, tuple(indices)), tuple(header["shape"]))
    settings = header["settings"] | {"widths": tuple(header["settings"]["widths"])}
    return Kernels(matrix_of(A, None), Settings(**settings))
