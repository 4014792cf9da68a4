"""The library on the fake driver, whose launches go to the emulator."""

import ctypes
import struct
import traceback
from ctypes import CFUNCTYPE, POINTER, c_int, c_uint, c_uint64, c_void_p
from typing import NamedTuple

from sdtvm.export import container
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.gpu import Gpu
from sdtvm.runtime.limits import HOPPER
from tests.support.emulator import EmulatedGpu

SONAME = "libfake.so.1"
"""As long as the real one, which it replaces in a copy of the library. So nothing else finds the fake."""

_LAUNCH_FAILED = 719


class Launched(NamedTuple):
    binary: Binary
    stream: int
    grid: tuple[int, int]
    shared_bytes: int
    arguments: dict[str, float]


class FakeGpu(EmulatedGpu):
    """It also serves `sdtvm.load`, and lists the launches of both."""

    runs, limits, capability = Gpu.runs, HOPPER, (9, 0)

    def __init__(self, folder):
        super().__init__()
        self._driver = ctypes.CDLL(str(folder / SONAME))
        self.library = ctypes.CDLL(str(folder / "libsdtvm_on_fake.so"))
        self.launches, self.loaded, self._binaries = [], [], []
        self._hooks = {
            "on_load": CFUNCTYPE(c_int, c_void_p)(self._find),
            "on_launch": CFUNCTYPE(c_int, c_int, POINTER(c_uint), c_void_p, POINTER(c_void_p))(self._launch),
        }
        for name, hook in self._hooks.items():
            c_void_p.in_dll(self._driver, f"fake_{name}").value = ctypes.cast(hook, c_void_p).value
        self.become()
        self.capture(0)
        self.renew_streams(are_busy=False)

    def become(self, major=9, minor=0, shared_bytes=HOPPER.block_shared_bytes):
        for name, value in {"major": major, "minor": minor, "shared_bytes": shared_bytes}.items():
            c_int.in_dll(self._driver, f"fake_{name}").value = value

    def capture(self, number):
        """From now on streams report this capture, or none for 0."""
        c_uint64.in_dll(self._driver, "fake_capture").value = number

    def renew_streams(self, are_busy):
        """From now on each handle names a new stream. The old ones may still have work."""
        c_uint64.in_dll(self._driver, "fake_generation").value += 1
        c_int.in_dll(self._driver, "fake_is_busy").value = are_busy

    @property
    def stream_queries(self):
        return c_int.in_dll(self._driver, "fake_stream_queries").value

    def bind(self, binary, arguments, grid, stream, shared_bytes=0, traffic=0):
        emulate = super().bind(binary, arguments, grid, 0, shared_bytes)

        def launch(*leading):
            passed = dict(zip(dict(binary.parameters), leading, strict=False))
            self.launches.append(Launched(binary, stream, tuple(grid), shared_bytes, passed | arguments))
            emulate(*leading)

        return launch

    def learn(self, path):
        """The emulator needs the source of each image that the library may load."""
        for side in container.read(path).manifest["sides"]:
            for name, image in (*side["images"].items(), *side["ptx"].items()):
                self._binaries.append(Binary.of(side["code"][name], image.tobytes()))

    def _find(self, image):
        for number, binary in enumerate(self._binaries):
            if _starts_with(image, binary.image):
                self.loaded.append(binary.symbol)
                return number
        return len(self._binaries)

    def _launch(self, number, extents, stream, pointers):
        try:
            binary, (blocks, tiles, layers, *block, shared_bytes) = self._binaries[number], extents[:7]
            assert (layers, *block, extents[7]) == (1, *binary.block, 1, binary.starts_early)
            arguments = {
                name: struct.unpack(code, ctypes.string_at(pointers[place], struct.calcsize(code)))[0]
                for place, (name, code) in enumerate(binary.parameters)
            }
            self.bind(binary, arguments, (blocks, tiles), stream or 0, shared_bytes)()
        except Exception:
            traceback.print_exc()
            return _LAUNCH_FAILED
        return 0


def _starts_with(address, image):
    """In small steps, so as not to read far past a shorter image."""
    steps = (image[start : start + 64] for start in range(0, len(image), 64))
    return all(ctypes.string_at(address + 64 * n, len(step)) == step for n, step in enumerate(steps))
