"""The runtime's own native code. It ships as LLVM IR, so that installing sdtvm needs no C compiler."""

from __future__ import annotations

import platform
import shutil
from contextlib import suppress
from pathlib import Path

from sdtvm.errors import DeviceError
from sdtvm.runtime.tvm_runtime import Module, ir_header, object_code
from sdtvm.storage.cache import cached
from sdtvm.storage.temporary import folder_for_code

# With -Bsymbolic, a function of the same name elsewhere in the process cannot stand in for the module's.
_LINK_FLAGS = ("-shared", "-Wl,-Bsymbolic", "-lm", "-pthread")


def native_module(ir_path: Path, symbol: str) -> Module:
    """The IR, which names no machine, loaded with its packed function `__tvm_ffi_<symbol>`.

    It is linked once and cached, so that later processes need no LLVM. Without a linker the JIT runs it.
    """
    ir = ir_path.read_bytes()
    key = [ir.decode(), platform.machine(), *platform.libc_ver(), *_LINK_FLAGS]
    with suppress(DeviceError):
        return Module("so", cached(key, lambda: _link(ir), is_quiet=True), symbol)
    return Module("ll", ir_header() + ir, symbol)


def _link(ir: bytes) -> bytes:
    import subprocess

    if (linker := shutil.which("cc")) is None:
        raise DeviceError("there is no linker")
    with folder_for_code(DeviceError) as folder:
        code, library = folder / "module.o", folder / "module.so"
        code.write_bytes(object_code(ir_header() + ir))
        if subprocess.run([linker, "-o", library, code, *_LINK_FLAGS], capture_output=True).returncode:
            raise DeviceError(f"{linker} failed")
        return library.read_bytes()
