"""Finding the device that runs a target's code on this machine."""

from __future__ import annotations

import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

from sdtvm.errors import DeviceError
from sdtvm.errors.remedies import argument, message_of
from sdtvm.machine.processor import missing_features, processor_name
from sdtvm.machine.target import Target, as_target
from sdtvm.machine.toolkit import why_too_old
from sdtvm.runtime.cpu import Absent, Cpu, cpu_info
from sdtvm.runtime.device import Device
from sdtvm.runtime.gpu import Gpu, open_gpu
from sdtvm.runtime.limits import Limits, assumed_limits

_CPU_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_USUAL_CACHE_BYTES = 32 << 20


def open_device(target: Target, ordinal: int = 0) -> Device:
    """The device, or a stand-in that says what is missing. A CUDA target never gets the CPU."""
    if not target.is_gpu:
        if missing := missing_features(target):
            cause = f"this CPU lacks {', '.join(missing)}, which {target} needs"
            return Absent(cause + "; build with " + argument("target", "llvm"), is_gpu=False)
        return Cpu()
    try:
        gpu = open_gpu(ordinal)
    except DeviceError as error:
        return Absent(message_of(error), is_gpu=True)
    if too_old := why_too_old(gpu):
        reason = f"{too_old}, or build with " + argument("target", "llvm") + " to run on the CPU"
        return Absent(reason, is_gpu=True)
    if not gpu.runs(target.arch):
        cause = f"{gpu.name} is {gpu.arch} and cannot run code for {target.arch}"
        return Absent(cause + "; build with " + argument("target", "cuda"), is_gpu=True)
    return gpu


def target_of(device: Device) -> Target:
    return as_target(f"cuda -arch={device.arch}" if device.is_gpu else "llvm")


def present_gpu(target: Target, ordinal: int = 0) -> Device | None:
    """The target's device, if that is a GPU and can be used."""
    device = open_device(target, ordinal) if target.is_gpu else None
    return None if isinstance(device, Absent) else device


def require_device(target: Target, ordinal: int = 0) -> Device:
    if isinstance(device := open_device(target, ordinal), Absent):
        raise DeviceError("tuning measures on the target, but " + device.reason)
    return device


def limits_of(target: Target, ordinal: int = 0) -> Limits:
    """The device's own, or for a missing GPU those assumed of its architecture."""
    if not target.is_gpu:
        model, cache_bytes = this_cpu()
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return Limits(model, processor_name(target), Cpu().threads, cache_bytes, memory_bytes)
    device = open_device(target, ordinal)
    return device.limits if isinstance(device, Gpu) else assumed_limits(target.arch)


@cache
def this_cpu() -> tuple[str, int]:
    """Its name and the size of its largest cache, as far as the system tells them."""
    model, cache_bytes = cpu_info().get("model name", platform.machine()), _USUAL_CACHE_BYTES
    with suppress(OSError, ValueError):
        cache_bytes = max(int(size.read_text().strip("K\n")) for size in _CPU_CACHES.glob("*/size")) << 10
    return model, cache_bytes
