"""A stand-in GPU that runs the generated CUDA source on the CPU.

It compiles the source with g++, runs each thread as a fiber, in both orders, and puts a guard page after each
array. An asynchronous copy poisons its destination until its wait, so a missing wait gives a wrong answer.
It cannot show a missing fence, a race between blocks, a missing warp barrier next to a shuffle, or that
tensor cores may round their totals towards zero.
"""

import atexit
import ctypes
import mmap
import re
import struct
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

from sdtvm.runtime.binary import grid_extents
from sdtvm.runtime.cpu import Cpu
from sdtvm.runtime.device import Device, Memory, split_parameters
from sdtvm.runtime.gpu import Gpu
from sdtvm.runtime.limits import HOPPER
from sdtvm.storage.cache import cached

HEADER = "".join(
    Path(__file__).with_name(f"{name}_on_cpu.h").read_text() for name in ("cuda", "ptx", "hopper")
)
FLAGS = ["-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "-fno-strict-aliasing"]
FLAGS += ["-fsanitize=alignment,bounds,signed-integer-overflow", "-fsanitize-undefined-trap-on-error"]

_libc = ctypes.CDLL(None)
_one_grid_at_a_time = threading.Lock()


class EmulatedGpu(Cpu):
    """Its memory starts as NaN and ends at a guard page. `backwards` reverses blocks and threads.

    With `ordinal=None` it takes NumPy arrays in place, as a GPU takes its own; with 0 they are copied.
    """

    name = "GPU 0"
    is_gpu = True
    arch = "sm_90"
    multiprocessors = 3
    upload = Device.upload

    def __init__(self, backwards=False, ordinal=0):
        self.backwards, self.ordinal = backwards, ordinal

    def allocate(self, nbytes):
        padded = -(-nbytes // 16) * 16
        usable = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = mmap.mmap(-1, usable + mmap.PAGESIZE)
        guard = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + usable
        ctypes.memset(guard - usable, 0xFF, usable)
        assert _libc.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        return Memory(guard - padded, nbytes, pages)

    def bind(self, binary, arguments, grid, stream, shared_bytes=0, traffic=0):
        assert binary.kind == "cubin"
        shared = self.allocate(shared_bytes)
        copies = range(grid[0]) if binary.is_cooperative else [-1]
        libraries = [_compile(binary.source, binary.symbol, block) for block in copies]
        _, fixed = split_parameters(binary, arguments)

        def launch(*leading):
            codes = (code for _, code in binary.parameters)
            cells = [struct.pack(code, value) for code, value in zip(codes, [*leading, *fixed], strict=True)]
            extents, block = (ctypes.c_uint * 3)(*grid_extents(*grid)), (ctypes.c_uint * 2)(*binary.block)

            def run(library):
                library.share(ctypes.c_void_p(shared.address), shared_bytes)
                ended = library.launch(extents, block, (ctypes.c_char_p * len(cells))(*cells), self.backwards)
                return ended, library.take_fault()

            with _one_grid_at_a_time:
                outcomes = list((_side_by_side if libraries[1:] else map)(run, libraries))
            for ended, fault in outcomes:
                assert fault is None, fault.decode()
                assert ended, "some threads wait at a barrier or a shuffle that others never reach"

        return launch


def _side_by_side(run, libraries):
    with ThreadPoolExecutor(len(libraries)) as pool:
        return pool.map(run, libraries)


@cache
def _compile(source, symbol, only_block):
    source = re.sub(r"extern __shared__ .*?(\w+) (\w+)\[\];", r"\1* \2 = (\1*)dynamic_shared;", source)
    text = f"{source}\nEXPORT_LAUNCH({symbol})\n"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.so")

        def make():
            _run_compiler("-include", _precompiled_header(), "-xc++", "-", "-o", path, text=text)
            return path.read_bytes()

        path.write_bytes(cached([HEADER, text, *FLAGS], make))
        library = ctypes.CDLL(str(path))
    library.launch.restype, library.take_fault.restype = ctypes.c_bool, ctypes.c_char_p
    library.run_only(only_block)
    return library


@cache
def _precompiled_header():
    """Parsing it would take as long as the rest of a kernel's compilation."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    (header := Path(folder.name, "cuda.h")).write_text(HEADER)
    _run_compiler("-c", "-xc++-header", header)
    return header


def _run_compiler(*arguments, text=""):
    done = subprocess.run(["g++", *FLAGS, *arguments], input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


class ModelGpu(EmulatedGpu):
    """An emulated GPU of a given generation, which notes the images that it is handed."""

    runs = Gpu.runs

    def __init__(self, capability=(9, 0), shared_bytes=HOPPER.block_shared_bytes):
        super().__init__()
        self.capability, self.arch, self.images = capability, "sm_{}{}".format(*capability), []
        self.limits = replace(HOPPER, block_shared_bytes=shared_bytes)

    def bind(self, binary, *arguments, **named):
        self.images.append(binary.image)
        return super().bind(binary, *arguments, **named)
