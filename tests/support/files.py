"""The contents of small matrix files."""

import io
import tarfile

import h5py
import numpy as np
import scipy.io
import scipy.sparse as sp

DENSE = np.array([[1.5, 0, -2], [0, 0, 3], [4, 0, 0]])
PATTERN = (DENSE != 0) * 1.0
SPARSE = sp.csc_array(DENSE)
EDGES = "0 0 1.5\n0 2 -2\n1 2 3\n2 0 4\n"
BANNER = "%%MatrixMarket matrix coordinate real general\n"


def written(write, *arguments, **options):
    stream = io.BytesIO()
    write(stream, *arguments, **options)
    return stream.getvalue()


def npz(**arrays):
    return written(np.savez, **arrays)


def mat(compressed=False, **variables):
    return written(scipy.io.savemat, variables, do_compression=compressed)


def mat_73(edit=None, **variables):
    """A dictionary is a struct. `edit` gets the open file."""
    with h5py.File(stream := io.BytesIO(), "w", userblock_size=512) as file:
        _store(file, variables)
        if edit:
            edit(file)
    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + stream.getvalue()[128:]


def _store(group, variables):
    def numbers(array):
        if array.dtype.kind == "c":
            return np.rec.fromarrays([array.real, array.imag], names="real,imag")
        return array.astype(np.uint8) if array.dtype == bool else array

    for name, value in variables.items():
        if isinstance(value, dict):
            _store(node := group.create_group(name), value)
        elif isinstance(value, str):
            node = group.create_dataset(name, data=np.uint16([[ord(letter)] * 2 for letter in value]))
        elif sp.issparse(value):
            (node := group.create_group(name)).attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            node["jc"] = value.indptr.astype(np.uint64)
            if value.nnz:
                node["ir"] = value.indices.astype(np.uint64)
                node.create_dataset("data", data=numbers(value.data), compression="gzip")
        else:
            node = group.create_dataset(name, data=numbers(np.atleast_2d(value).T))
        kind = "logical" if getattr(value, "dtype", None) == "bool" else "double"
        node.attrs["MATLAB_class"] = np.bytes_({dict: "struct", str: "char"}.get(type(value), kind))


def octave(name="A", kind="sparse matrix", shape=(2, 4), lines="1 1 5\n2 3 7\n", count=2):
    sizes = f"# nnz: {count}\n# rows: {shape[0]}\n# columns: {shape[1]}"
    return f"# name: {name}\n# type: {kind}\n{sizes}\n{lines}\n\n"


def tar(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as bundle:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            bundle.addfile(member, io.BytesIO(text.encode()))
    return stream.getvalue()
