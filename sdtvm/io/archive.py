"""Getting at a matrix file inside gzip, bzip2 and tar, with a limit on how far it may expand."""

from __future__ import annotations

import bz2
import gzip
import tarfile
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import BinaryIO, cast

from sdtvm.errors import InputError

# Higher limits admit more regular matrices; lower ones stop an endless archive sooner.
FREE_BYTES = 64 << 20
MAX_RATIO = 200

BLOCK_BYTES = 1 << 20
UNSUPPORTED = {b"\xfd7z": "xz", b"(\xb5/": "Zstandard", b"7z\xbc": "7-Zip"}


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise InputError(
            f"{packed} of its bytes expand to {unpacked}, over {MAX_RATIO} times as many; "
            "if it really is a matrix, store it without compression"
        )


@contextmanager
def open_unpacked(path: Path, suffixes: Collection[str]) -> Iterator[tuple[BinaryIO, str]]:
    """A seekable stream of the matrix file, and its suffix. `suffixes` mark the matrices in an archive."""
    suffix = PurePath(path.name.lower().removesuffix(".gz").removesuffix(".bz2")).suffix
    with path.open("rb") as file, _decompressed(file) as stream:
        if peek(stream, 262)[257:] != b"ustar" and suffix not in (".tar", ".tgz"):
            yield stream, suffix
            return
        try:
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                member = _matrix_member(archive, suffixes)
                yield cast(BinaryIO, archive.extractfile(member)), PurePath(member.name).suffix.lower()
        except tarfile.TarError as error:
            raise InputError(
                f"it is not a valid tar archive ({error}); fetch it again, or unpack it and name the matrix"
            ) from error


def peek(stream: BinaryIO, size: int) -> bytes:
    head = stream.read(size)
    stream.seek(0)
    return head


@contextmanager
def _decompressed(file: BinaryIO) -> Iterator[BinaryIO]:
    if not file.seekable():
        raise InputError("it is a pipe or a device; save the matrix to a file first")
    # By content, because downloads are often decompressed without being renamed.
    magic = peek(file, 3)
    if magic in UNSUPPORTED:
        raise InputError(f"it is compressed with {UNSUPPORTED[magic]}; unpack it, or use gzip or bzip2")
    if not magic.startswith((b"\x1f\x8b", b"BZh")):
        yield file
        return
    # All at once, so that the limit and the checksum are settled before any slow parsing.
    with bz2.open(file) if magic == b"BZh" else gzip.open(file) as source, tempfile.TemporaryFile() as copy:
        while block := source.read(BLOCK_BYTES):
            copy.write(block)
            check_expansion(file.tell(), copy.tell())
        copy.seek(0)
        yield copy


def _matrix_member(archive: tarfile.TarFile, suffixes: Collection[str]) -> tarfile.TarInfo:
    """SuiteSparse keeps the matrix in name/name.mtx, beside others such as name/name_b.mtx.

    KONECT keeps it in name/out.name.
    """
    # A sparse member can claim any size. macOS adds a hidden ._name for every file.
    files = {PurePath(member.name): member for member in archive if member.isfile() and not member.issparse()}
    paths = [path for path in files if path.suffix.lower() in suffixes and not path.name.startswith(".")]
    paths = [path for path in paths if path.suffix.lower() != ".txt"] or paths  # notes, beside a matrix
    paths = [path for path in paths if path.stem == path.parent.name] or paths
    paths = paths or [path for path in files if path.name.startswith("out.")]
    if len(paths) != 1:
        raise InputError(
            f"it is a tar archive of {len(paths)} matrix files {[str(path) for path in paths[:5]]}; "
            "unpack it and name the one to read"
        )
    return files[paths[0]]
