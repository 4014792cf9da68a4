"""Kernels from an exported file. They need no compiler, and no strategy."""

from __future__ import annotations

import json
import os
from typing import Any

from sdtvm.errors import DeviceError, InputError
from sdtvm.errors.arguments import as_path
from sdtvm.errors.shortage import on_host
from sdtvm.export.container import Manifest
from sdtvm.export.files import blaming, read_export
from sdtvm.export.manifest import read_program
from sdtvm.export.needs import Needs
from sdtvm.kernel import KERNEL_CLASSES
from sdtvm.kernel.base import Side
from sdtvm.kernel.new_values import NewValues
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.executor import Executor
from sdtvm.runtime.program import Mutable


@on_host("loading the export")
def load(path: str | os.PathLike[str], *, device: Any = None) -> Any:
    """The kernel that `export` wrote to `path`, on the GPU `device` if it was compiled for one.

    The file holds native code, so load it only from a source that you trust.
    """
    manifest = read_export(file := as_path("path", path))
    if manifest["kind"] not in KERNEL_CLASSES:
        raise InputError(f"{file} holds a kernel of the kind {manifest['kind']!r:.40}; upgrade sdtvm")
    try:
        with blaming(file):
            return KERNEL_CLASSES[manifest["kind"]](*(_side(fields, device) for fields in manifest["sides"]))
    except DeviceError as error:
        raise type(error)(f"cannot run the export {file}: {error}") from error


def _side(fields: Manifest, wanted: object) -> Side:
    device, takes_ptx = Needs(**fields["needs"]).open(wanted)
    program, images = read_program(fields["program"]), fields["ptx" if takes_ptx else "images"]
    names = {launch.binary for launch in program.launches}
    binaries = {name: Binary.of(fields["code"][name], images[name].tobytes()) for name in names}
    executor = Executor(device, program, binaries)
    for name, buffer in program.buffers.items():
        if isinstance(buffer, Mutable):
            executor.write(name, fields["values"][name])
    orders = fields["entry_orders"]
    new_values = {name: NewValues.from_manifest(order, program.dtype) for name, order in orders.items()}
    return Side(Plan.from_json(json.dumps(fields["plan"])), executor, new_values)
