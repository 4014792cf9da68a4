"""Kernels from an exported file. They need no compiler, and no strategy."""

from __future__ import annotations

import json
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtvm.errors import MALFORMED, DeviceError, Error, InputError
from sdtvm.errors.arguments import as_path
from sdtvm.errors.shortage import on_host
from sdtvm.matrix.canonical import Canonical
from sdtvm.matrix.csr import Pattern
from sdtvm.matrix.dtypes import numpy_dtype
from sdtvm.plan import Plan
from sdtvm.runtime import container, schema
from sdtvm.runtime.binary import Binary, Variant
from sdtvm.runtime.container import Manifest
from sdtvm.runtime.device import Device
from sdtvm.runtime.executable import Executable, SddmmExecutable
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.kernel import RuntimeKernel
from sdtvm.runtime.needs import Needs
from sdtvm.runtime.new_values import NewValues
from sdtvm.runtime.packing import PackedPart, Packing
from sdtvm.runtime.sddmm_kernel import RuntimeSddmm
from sdtvm.runtime.spgemm_executable import SpgemmExecutable
from sdtvm.runtime.spgemm_kernel import RuntimeSpgemm
from sdtvm.runtime.spgemm_packing import Bins, ProductMap, SpgemmPacking

GATHER = "gather"


@on_host("loading the export")
def load(path: str | os.PathLike[str], *, device: Any = None) -> Any:
    """The kernel that `export` wrote to `path`, on the GPU `device` if it was compiled for one.

    The file holds native code, so load it only from a source that you trust.
    """
    file = as_path("path", path)
    try:
        manifest = container.read(file)
        if manifest["kind"] not in schema.KINDS:
            raise InputError(f"{file} holds a kernel of the kind {manifest['kind']!r:.40}; upgrade sdtvm")
        schema.require_form(manifest)
        return _kernel(manifest, device)
    except DeviceError as error:
        raise type(error)(f"cannot run the export {file}: {error}") from error
    except Error:
        raise
    except (*MALFORMED, SyntaxError) as error:  # NumPy parses a dtype's name as Python
        raise container.damaged(file, f"its manifest is malformed ({error!r:.200})") from error


def _kernel(manifest: Manifest, device: object) -> LoadedKernel | LoadedSddmm | LoadedSpgemm:
    if manifest["kind"] == "spgemm":
        return LoadedSpgemm(manifest, device)
    if manifest["kind"] == "sddmm":
        return LoadedSddmm(_Side.of(manifest["sides"][0], device, SddmmExecutable))
    sides = [_Side.of(fields, device) for fields in manifest["sides"]]
    ranks, operand_names = tuple(manifest["ranks"]), tuple(manifest["operands"])
    return LoadedKernel(manifest["operator"], ranks, operand_names, manifest["linear"], sides)


def name_of(variant: Variant) -> str:
    """By which an export keeps the variant's binary."""
    return f"width_{variant.width or 'any'}_vector_{variant.vector}"


@dataclass(frozen=True)
class _Code:
    binaries: Mapping[str, Binary]

    def product(self, variant: Variant) -> Binary:
        if (name := name_of(variant)) not in self.binaries:
            raise InputError(f"the export lacks the code {name}; export it again")
        return self.binaries[name]

    def gather(self) -> Binary:
        return self.binaries[GATHER]


@dataclass(frozen=True)
class _Side:
    """A packed matrix with its code: a kernel's own, or its transpose."""

    plan: Plan
    executable: Executable
    new_values: NewValues

    @staticmethod
    def of(fields: Manifest, wanted: object, kind: type[Executable] = Executable) -> _Side:
        (device, binaries), plan, stored = _opened(fields, wanted), _plan(fields), fields["packing"]
        parts = tuple(PackedPart(**part) for part in stored["parts"])
        packing = Packing(**stored | {"shape": tuple(stored["shape"]), "parts": parts})
        dtype = numpy_dtype(fields["dtype"])
        executable = kind(device, packing, _Code(binaries), plan.schedule, dtype, fields["k"])
        executable.write_packed_values(fields["values"])
        return _Side(plan, executable, NewValues.from_manifest(fields.get("entry_order"), dtype))


class _NoTranspose(InputError, AttributeError):
    """So that `hasattr` can tell."""


class LoadedKernel(RuntimeKernel):
    """A row-wise kernel from `load`. It is called as the one that was exported."""

    def __init__(
        self,
        name: str,
        ranks: tuple[int, ...],
        operand_names: tuple[str, ...],
        linear: bool,
        sides: list[_Side],
    ) -> None:
        own = sides[0]
        super().__init__(name, ranks, own.executable, own.new_values, operand_names, is_linear=linear)
        self.plan, self._sides, self._lock = own.plan, sides, fork_safe(threading.Lock())
        # Only the kernel made first holds the other: a cycle would keep GPU memory until a collection.
        self._twin: Callable[[], LoadedKernel | None] = lambda: None

    @property
    def T(self) -> LoadedKernel:
        """The kernel of the transpose, if it was exported too. The two share their values."""
        if len(self._sides) < 2:
            raise _NoTranspose("this export holds no transpose; write it with export(path, transpose=True)")
        with self._lock:
            if (twin := self._twin()) is None:
                sides = self._sides[::-1]
                twin = LoadedKernel(self._name, self._ranks, self._operand_names, self._is_linear, sides)
                self._twin, twin._twin, twin._lock = (lambda: twin), weakref.ref(self), self._lock
            return twin

    def update_values(self, values: Any) -> None:
        with self._lock:
            self._update(values, [side.executable for side in self._sides])

    def __repr__(self) -> str:
        return _described(self)


class LoadedSddmm(RuntimeSddmm):
    """An SDDMM from `load`. It is called as the one that was exported."""

    def __init__(self, side: _Side) -> None:
        super().__init__(side.executable, side.new_values)
        self.plan = side.plan

    def __repr__(self) -> str:
        return _described(self)


class LoadedSpgemm(RuntimeSpgemm):
    """A sparse product from `load`. It is called as the one that was exported."""

    def __init__(self, fields: Manifest, wanted: object) -> None:
        device, binaries = _opened(fields, wanted)
        packing = _product_packing(fields["packing"])
        executable = SpgemmExecutable(device, packing, binaries.__getitem__, np.dtype(fields["dtype"]))
        for operand, values in fields["values"].items():
            executable.write_merged_values(operand, values)
        orders, self.plan = fields.get("entry_orders") or {}, _plan(fields)
        new_values = {name: NewValues.from_manifest(orders.get(name), executable.dtype) for name in "ab"}
        is_deterministic = not self.plan.representation.get("atomics")
        super().__init__(executable, fields["entries"], new_values, fields["b_follows_a"], is_deterministic)

    def __repr__(self) -> str:
        return _described(self)


def _described(kernel: LoadedKernel | LoadedSddmm | LoadedSpgemm) -> str:
    rows, cols = kernel.shape
    return f"<loaded sdtvm kernel {kernel._name} {rows}x{cols} {kernel.dtype}: {kernel.plan}>"


def _opened(fields: Manifest, wanted: object) -> tuple[Device, dict[str, Binary]]:
    """The device, and the binaries in the form that it takes."""
    device, takes_ptx = Needs(**fields["needs"]).open(wanted)
    images = fields["ptx" if takes_ptx else "images"]
    return device, {
        name: Binary.of(header, images[name].tobytes()) for name, header in fields["code"].items()
    }


def _plan(fields: Manifest) -> Plan:
    return Plan.from_json(json.dumps(fields["plan"]))


def _product_packing(stored: Manifest) -> SpgemmPacking:
    A, B = (Canonical(**stored[name] | {"pattern": Pattern(**stored[name]["pattern"])}) for name in "AB")
    finding, placing = Bins(**stored["finding"]), Bins(**stored["placing"])
    product_map = stored["product_map"] and ProductMap(**stored["product_map"])
    return SpgemmPacking(tuple(stored["shape"]), A, B, stored["arrays"], finding, placing, product_map)
