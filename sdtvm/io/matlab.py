"""The reader of MATLAB's .mat files. The header gives the version, and so the format of the rest."""

from __future__ import annotations

from typing import BinaryIO

from sdtvm.errors import InputError
from sdtvm.io import matlab_v5
from sdtvm.io.selection import Selection
from sdtvm.matrix.layouts import Entries

NAME = "MATLAB .mat"
SUFFIXES: tuple[str, ...] = (".mat",)
OPTIONS: tuple[str, ...] = ("variable",)

HEADER_BYTES = 128
BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
HDF5_VERSIONS = (b"\x00\x02IM", b"\x02\x00MI")


def recognises(head: bytes) -> bool:
    return head.startswith(b"MATLAB ") and head[126:128] in (b"IM", b"MI")


def read(stream: BinaryIO, selection: Selection) -> Entries:
    version = stream.read(HEADER_BYTES)[124:]
    if version in HDF5_VERSIONS:
        from sdtvm.io import matlab_hdf5  # h5py is slow to import

        return matlab_hdf5.read(stream, selection.variable)
    if version not in BYTE_ORDERS:
        raise InputError(f"it is not a MATLAB file of version 5 to 7.3; {matlab_v5.REMEDY}")
    return matlab_v5.read(stream, BYTE_ORDERS[version], selection.variable)
