"""A CUDA graph of launches. It is built node by node, since another thread's wait would spoil a capture."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from typing import NamedTuple

from sdtvm.runtime.streams import Context

COOPERATIVE = 2
"""A CUlaunchAttributeID."""


class KernelNode(NamedTuple):
    function: c_void_p
    extents: tuple[int, ...]
    """The grid's, the block's, and the bytes of dynamic shared memory."""
    cells: bytes
    """Eight for each argument."""
    is_cooperative: bool


class _Parameters(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v1."""

    _fields_ = (("function", c_void_p), ("extents", c_uint * 7), ("arguments", c_void_p), ("extra", c_void_p))


@contextmanager
def chained(gpu: Context, nodes: Sequence[KernelNode], stream: int) -> Iterator[Callable[[], None]]:
    """What queues the nodes, one after another. Work that is queued may outlast the context."""
    with ExitStack() as cleanup:
        gpu.call("cuGraphCreate", byref(graph := c_void_p()), 0)
        cleanup.callback(gpu.call, "cuGraphDestroy", graph)
        last = c_void_p()
        for node in nodes:
            cells = ctypes.create_string_buffer(node.cells)
            places = range(ctypes.addressof(cells), ctypes.addressof(cells) + len(node.cells), 8)
            arguments = (c_void_p * len(places))(*places)
            parameters = _Parameters(node.function, node.extents, ctypes.addressof(arguments))
            before = (byref(last), c_size_t(1)) if last else (None, c_size_t(0))
            gpu.call("cuGraphAddKernelNode", byref(last := c_void_p()), graph, *before, byref(parameters))
            if node.is_cooperative:
                gpu.call("cuGraphKernelNodeSetAttribute", last, COOPERATIVE, (c_uint64 * 8)(1))
        gpu.call("cuGraphInstantiateWithFlags", byref(executable := c_void_p()), graph, c_uint64(0))
        cleanup.callback(gpu.call, "cuGraphExecDestroy", executable)
        yield partial(gpu.call, "cuGraphLaunch", executable, c_void_p(stream))
