"""Two GPUs on a stand-in for the driver, which notes the context of every call."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_void_p

import pytest

from sdtvm.runtime.gpu import Gpu
from sdtvm.runtime.gpu_launch import _LaunchConfig

bindings = pytest.importorskip("cuda.bindings.driver")

OK = bindings.CUresult.CUDA_SUCCESS


class Machine:
    """`driver` stands in for the bindings, and `library` for libcuda. GPU n has the context 100 + n."""

    def __init__(self):
        self.stack, self.calls, self.stream_id, self.is_busy, self.failures = [100], [], 1, False, {}
        self.driver, self.library = Calls(self, is_bindings=True), Calls(self, is_bindings=False)
        # Compiled code calls these as well.
        self.library.cuCtxGetCurrent = CFUNCTYPE(c_int, POINTER(c_void_p))(self._find_context)
        prototype = CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(c_void_p), c_void_p)
        self.library.cuLaunchKernelEx = prototype(self._launch)
        self.library.cuStreamIsCapturing = CFUNCTYPE(c_int, c_void_p, POINTER(c_int))(self._find_capture)
        self.is_capturing = False
        self.launches, self.parameters = [], ()
        self.gpu = Gpu(self.driver, self.library, 1)
        self.calls.clear()

    def _find_context(self, place):
        place[0] = self.stack[-1]
        return 0

    def _find_capture(self, _stream, status):
        status[0] = self.is_capturing
        return self.answer("cuStreamIsCapturing") and 0

    def _launch(self, config, function, pointers, _extra):
        """It notes the bytes of the configuration, and of as many arguments as `parameters` describes."""
        sizes = [4 if code in "if" else 8 for _, code in self.parameters]
        arguments = [ctypes.string_at(pointers[place], size) for place, size in enumerate(sizes)]
        config = ctypes.string_at(config, ctypes.sizeof(_LaunchConfig))
        self.launches.append((self.stack[-1], config, function, arguments))
        return int(self.driver.cuLaunchKernelEx()[0])

    def answer(self, name, *arguments):
        match name:
            case "cuCtxPushCurrent":
                return self.stack.append(int(arguments[0]))
            case "cuCtxPopCurrent":
                return self.stack.pop()
            case "cuDevicePrimaryCtxRetain":
                return 100 + arguments[0]
            case "cuDeviceGet":
                return arguments[0]
            case "cuDeviceGetName":
                return b"GPU"
            case "cuStreamGetCaptureInfo_v2":
                arguments[1]._obj.value = self.is_capturing
            case "cuStreamGetId":
                arguments[1]._obj.value = self.stream_id
        self.calls.append((name, self.stack[-1]))
        return 12080


class Calls:
    def __init__(self, machine, is_bindings):
        self._machine, self._is_bindings = machine, is_bindings

    def __getattr__(self, name):
        def call(*arguments):
            value, machine = self._machine.answer(name, *arguments), self._machine
            status = machine.failures[name].pop() if machine.failures.get(name) else OK
            return (status, value) if self._is_bindings else int(name == "cuEventQuery" and machine.is_busy)

        return call if name.startswith("cu") else getattr(bindings, name)
