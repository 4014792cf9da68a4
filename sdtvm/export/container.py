"""The file that holds an export: a header, a manifest in JSON, and the arrays that it names.

docs/export.md gives the layout.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.storage.cache import write_atomically
from sdtvm.storage.outputs import EXPORT_MAGIC

FORMAT = 2

_HEADER = struct.Struct("<8sIIQQ")  # the magic, the format, a checksum, the manifest's bytes and the file's
_CHECKED_FROM = 16
_ALIGNMENT = 64

Manifest = dict[str, Any]
"""What JSON can hold, and NumPy arrays."""


class Contents(NamedTuple):
    format: int
    manifest: Manifest


def write(path: Path, manifest: Manifest) -> None:
    try:
        _require_regular(path)
        write_atomically(Path(os.path.realpath(path)), *encode(manifest), is_durable=True)
    except OSError as error:
        raise InputError(f"cannot write the export {path}: {error.strerror}") from error


def encode(manifest: Manifest) -> list[bytes | memoryview]:
    """The file, in pieces. An array that the manifest holds twice is stored once, and read as one."""
    pieces: list[bytes | memoryview] = []
    stored: dict[int, Manifest] = {}

    def store(value: NDArray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if id(value) not in stored:
            place = {"offset": sum(map(len, pieces)), "bytes": value.nbytes}
            kind = {"dtype": dtype_to_descr(value.dtype), "shape": value.shape}
            stored[id(value)] = {"$array": len(stored), **place, **kind}
            pieces.extend([as_bytes(value).data, _padding(value.nbytes)])
        return stored[id(value)]

    text = json.dumps(manifest, default=store).encode()
    pieces[:0] = text, _padding(_HEADER.size + len(text))
    sizes = len(text), _HEADER.size + sum(map(len, pieces))
    checksum = zlib.crc32(_HEADER.pack(EXPORT_MAGIC, FORMAT, 0, *sizes)[_CHECKED_FROM:])
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_HEADER.pack(EXPORT_MAGIC, FORMAT, checksum, *sizes), *pieces]


def read(path: Path) -> Contents:
    """Each array owns its memory, so that keeping one does not keep the whole file."""
    content, version, text_bytes = _verified(path)
    text_end = _HEADER.size + text_bytes
    arrays = content[text_end + len(_padding(text_end)) :]
    restored: dict[int, NDArray] = {}

    def restore(entry: Manifest) -> Any:
        if "$array" not in entry:
            return entry
        if not all(type(entry[name]) is int and entry[name] >= 0 for name in ("$array", "offset", "bytes")):
            raise ValueError("an array has no place in the file")
        if (number := entry["$array"]) not in restored:
            memory = arrays[entry["offset"] :][: entry["bytes"]].copy()
            restored[number] = memory.view(descr_to_dtype(entry["dtype"])).reshape(entry["shape"])
        return restored[number]

    return Contents(version, json.loads(content[_HEADER.size : text_end].tobytes(), object_hook=restore))


def as_bytes(array: NDArray) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _padding(nbytes: int) -> bytes:
    return bytes(-nbytes % _ALIGNMENT)


def _require_regular(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder, a pipe or a device; an export is an ordinary file")


def _verified(path: Path) -> tuple[NDArray[np.uint8], int, int]:
    """The file, its format and its manifest's length. Nothing large is read on the header's word alone."""
    try:
        _require_regular(path)
        with path.open("rb") as file:
            header = file.read(_HEADER.size)
            version, checksum, text_bytes = _checked_header(path, header, os.fstat(file.fileno()))
            file.seek(0)
            content = np.fromfile(file, np.uint8)
    except OSError as error:
        raise InputError(f"cannot read the export {path}: {error.strerror}") from error
    if zlib.crc32(content[_CHECKED_FROM:].data) != checksum:
        raise damaged(path, "its checksum does not match")
    return content, version, text_bytes


def _checked_header(path: Path, header: bytes, status: os.stat_result) -> tuple[int, int, int]:
    if not header.startswith(EXPORT_MAGIC):
        raise InputError(f"{path} is not an sdtvm export; pass a file that a kernel's export() wrote")
    if len(header) < _HEADER.size:
        raise damaged(path, "it ends within its header")
    _, version, checksum, text_bytes, file_bytes = _HEADER.unpack(header)
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this sdtvm reads up to {FORMAT}; upgrade sdtvm")
    if version < 1:
        raise damaged(path, "it names no format")
    if file_bytes != status.st_size:
        raise damaged(path, f"it has {status.st_size:,} bytes, and should have {file_bytes:,}")
    return version, checksum, text_bytes


def damaged(path: Path, sign: str) -> InputError:
    return InputError(f"the export {path} is damaged: {sign}; copy or export it again")
