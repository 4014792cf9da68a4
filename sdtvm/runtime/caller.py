"""Calling a Program on a user's arrays: checking them, and bringing them where the device can read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from sdtvm.errors import DeviceError, InputError, InputTypeError
from sdtvm.matrix.dtypes import dtype_name, result_dtype
from sdtvm.runtime.column_major import ColumnMajor
from sdtvm.runtime.cpu import Absent
from sdtvm.runtime.executor import Executor
from sdtvm.runtime.libraries import Library, adopt, library_class
from sdtvm.runtime.native_call import NativeCall
from sdtvm.runtime.signature import Advice, Binding, Signature

Operand = tuple[Library, Any]


class Caller:
    def __init__(self, executor: Executor) -> None:
        self._executor, self._device, self._program = executor, executor.device, executor.program
        self._libraries: dict[tuple[type, np.dtype], Library] = {}
        self._result_dtype = result_dtype(self._program.dtype)
        self.native = {entry: NativeCall(executor, entry) for entry in executor.program.entries}
        """For each entry point, the quick way for calls like those that `call` has made."""

    def call(
        self, entry: str, arrays: Mapping[str, Any], out: Any, scalars: Mapping[str, float], advise: Advice
    ) -> Any:
        """It copies what the device cannot use in place. A fresh result is like the first array."""
        signature = self._program.entries[entry].signature
        inputs = {
            name: self._operand(name, arrays[name], self._program.dtype) for name in signature.names("input")
        }
        inputs |= {name: self._like_result(name, arrays[name]) for name in signature.names("broadcast")}
        shapes = {name: tuple(array.shape) for name, (_, array) in inputs.items()}
        binding = signature.bind(self._program.name, shapes, advise)
        library, first = next(iter(inputs.values()))
        if out is None:
            output = library.of_results, (out := library.of_results.empty(binding.output_shape, first))
        else:
            output = self._output(out, binding.output_shape, inputs)
        for role, other in inputs.items():
            if other[0].gpu_of(other[1]) is not None:
                _require_alike(role, other, inputs)
        self._run(entry, binding, inputs, output, scalars)
        if all(type(array) is type(first) for array in arrays.values()) and not library.is_borrowed:
            self.native[entry].learn(library, {**arrays, "out": output[1]}, binding)
        return out

    def take(self, entry: str, array: Any) -> Operand:
        """The checked input of an entry point that has no other parameter."""
        signature = self._program.entries[entry].signature
        (name,) = signature.names("input")
        library, array = self._operand(name, array, self._program.dtype)
        signature.bind(self._program.name, {name: tuple(array.shape)})
        return library, array

    @contextmanager
    def reading(self, library: Library, array: Any) -> Iterator[tuple[int, int]]:
        """An address and a stream for work that reads the array. A host array waits for the GPU."""
        address, _copy = self._reach(library, array)
        if self._is_elsewhere(library, array):
            self._device.synchronize()
            yield address, 0
            self._device.synchronize()
        else:
            yield address, (stream := library.stream())
            self._hold_borrowed([(library, array)], stream)

    def require_device(self) -> None:
        if isinstance(self._device, Absent):
            raise DeviceError(self._device.reason)

    def _run(
        self,
        entry: str,
        binding: Binding,
        inputs: dict[str, Operand],
        output: Operand,
        scalars: Mapping[str, float],
    ) -> None:
        """The copies must live until the work that reads them is queued, or done if sdtvm allocated them."""
        (leader, first), out = next(iter(inputs.values())), output[1]
        library, on_host = leader.of_results, self._is_elsewhere(leader, first)
        stream = 0 if on_host else library.stream()
        must_wait = any(self._is_elsewhere(*operand) for operand in inputs.values())
        if must_wait:
            self._device.synchronize()
        reached = {name: self._reach(*operand) for name, operand in inputs.items()}
        is_read = any(number for name, number in scalars.items() if name.startswith("beta"))
        _, copy = reached["out"] = self._reach(library, out, keep=is_read)
        numbers = {name: address for name, (address, _) in reached.items()} | dict(scalars)
        arguments = _in_order(self._program.entries[entry].signature, numbers, binding)
        self._executor.run(entry, arguments, binding.sizes, stream)
        if must_wait:
            self._device.synchronize()
        if on_host:
            library.assign_on_host(out, self._device.download(copy, library.dtype).reshape(out.shape))
        else:
            if isinstance(copy, ColumnMajor):
                copy.write_back(stream)
            elif copy is not out:
                library.assign(out, copy)
            self._hold_borrowed([*inputs.values(), output], stream)
        if library.note_written:
            library.note_written(out)

    def _operand(self, role: str, array: Any, dtype: np.dtype) -> Operand:
        self.require_device()
        given, array = array, adopt(role, array)
        library = self._libraries.get((type(given), dtype))
        if library is None:
            owner = library_class(array)
            assert owner is not None
            library = owner(dtype, self._device.ordinal)
        library.check(role, array)
        if array is given:
            self._libraries[type(array), dtype] = library
        else:
            library.is_borrowed = True
        if (gpu := library.gpu_of(array)) not in (None, self._device.ordinal):
            raise InputError(
                f"{role} is on GPU {gpu}, and the kernel runs on {self._device.name}; "
                f'move {role} there, or build with target="cuda", device={gpu}'
            )
        return library, array

    def _like_result(self, role: str, array: Any) -> Operand:
        own, wanted = self._program.dtype, self._result_dtype
        if wanted != own and hasattr(array, "dtype") and (found := dtype_name(array.dtype)) != wanted.name:
            raise InputTypeError(
                f"{role} is {found}, and a kernel in {own} gives {wanted}; convert {role} to {wanted}"
            )
        return self._operand(role, array, wanted)

    def _output(self, out: Any, shape: tuple[int, ...], inputs: dict[str, Operand]) -> Operand:
        library, out = operand = self._like_result("out", out)
        _require_alike("out", operand, inputs)
        if tuple(out.shape) != shape:
            raise InputError(
                f"{self._program.name} expects out of shape {shape}, got {tuple(out.shape)}; allocate it so"
            )
        library.check_writable(out)
        for role, other in inputs.items():
            if _overlap(operand, other):
                raise InputError(
                    f"out overlaps {role}, which is read while out is written; pass a separate array"
                )
        return operand

    def _reach(self, library: Library, array: Any, keep: bool = True) -> tuple[int, Any]:
        """An address at which the device finds the array's elements, and what holds them there."""
        if not self._is_elsewhere(library, array):
            if library.address(array) is None:
                if moved := ColumnMajor.of(self._executor, library, array):
                    if keep:
                        moved.read(library.stream())
                    return library.layout(moved.copy)[0], moved
                array = library.compact(array)
            return library.layout(array)[0], array
        host = np.asarray(library.on_host(array), library.dtype)  # in this machine's byte order
        memory = self._device.upload(host) if keep else self._device.allocate(host.nbytes)
        return memory.address, memory

    def _hold_borrowed(self, operands: Iterable[Operand], stream: int) -> None:
        """After queueing work on them. Their owner would reuse their memory as soon as they are dropped."""
        if borrowed := [array for library, array in operands if library.is_borrowed]:
            self._device.hold(borrowed, stream)

    def _is_elsewhere(self, library: Library, array: Any) -> bool:
        return library.gpu_of(array) != self._device.ordinal


def _in_order(signature: Signature, numbers: Mapping[str, float], binding: Binding) -> list[float]:
    names = (parameter.name for parameter in signature.parameters)
    return [number for name in names for number in (numbers[name], *binding.strides.get(name, ()))]


def _require_alike(role: str, operand: Operand, inputs: dict[str, Operand]) -> None:
    """It must be of the first input's library, and lie where that does."""
    leader, first = next(iter(inputs.items()))
    if (found := _describe(operand)) != (expected := _describe(first)):
        raise InputTypeError(f"{role} is {found} and {leader} is {expected}; pass them alike")


def _describe(operand: Operand) -> str:
    return operand[0].described(operand[0].gpu_of(operand[1]))


def _overlap(first: Operand, second: Operand) -> bool:
    """Whether two arrays share an element. Interleaved views of one buffer do not."""
    if first[0].gpu_of(first[1]) != second[0].gpu_of(second[1]) or 0 in (*first[1].shape, *second[1].shape):
        return False
    return bool(np.shares_memory(np.asarray(_Footprint(*first)), np.asarray(_Footprint(*second))))


class _Footprint:
    """Shows NumPy where an array lies, on any device. Its elements must never be read."""

    def __init__(self, library: Library, array: Any) -> None:
        address, strides = library.layout(array)
        self.__array_interface__ = {
            "version": 3,
            "typestr": library.dtype.str,
            "shape": tuple(array.shape),
            "strides": strides,
            "data": (address, True),
        }
