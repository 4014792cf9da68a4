"""Linux's Landlock, by which a process gives up files, the network and signals for good."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = (1 << bit for bit in (0, 1, 2, 3, 14))
# The bits of a ruleset's three fields. Files: all but 15, a device's ioctl, by which a GPU is driven.
# The network: binding and connecting, for TCP and UDP. Scopes: abstract sockets and signals.
_RIGHTS = ([*range(15), 16], [0, 1, 2, 3], [0, 1])
_NO_NEW_PRIVILEGES, _CAPABILITIES_VERSION = 38, 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def known_rights() -> tuple[int, int, int]:
    """Those that this kernel can deny, for files, the network and scopes. All are 0 without Landlock."""

    def is_known(field: int, bit: int) -> bool:
        ruleset = _create(*((1 << bit) * (place == field) for place in range(3)))
        if ruleset >= 0:
            os.close(ruleset)
        return ruleset >= 0

    files, network, scopes = (
        sum(1 << bit for bit in bits if is_known(field, bit)) for field, bits in enumerate(_RIGHTS)
    )
    return files, network, scopes


def restrict(readable: Iterable[str], writable: Iterable[str]) -> None:
    """It binds the calling thread and what that starts, so it must come before any other thread."""
    rights = known_rights()
    _require(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _require(
        _libc.capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0)), bytes(24))
    )
    if not rights[0]:
        return
    ruleset = _require(_create(*rights))
    for paths, allowed in ((readable, _EXECUTE | _READ_FILE | _READ_DIR), (writable, rights[0])):
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                _allow(ruleset, path, allowed & rights[0])
    _require(_syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    if not os.path.isdir(path):
        rights &= _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
    opened = os.open(path, os.O_PATH)
    try:
        _require(_syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, opened), 0))
    finally:
        os.close(opened)


def _create(*fields: int) -> int:
    return _syscall(_CREATE_RULESET, struct.pack("3Q", *fields), 24, 0) if sys.platform == "linux" else -1


def _syscall(*arguments: int | bytes) -> int:
    return _libc.syscall(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))


def _require(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
