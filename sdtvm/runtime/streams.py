"""A GPU's streams: telling them apart, and knowing when sdtvm's work on them is done.

A caller may destroy a stream that still has work, and the driver then gives its handle to the next new one.
So a stream is known by the driver's id for it, and its work by an event, which outlives it.
That takes microseconds a call, which are spared on the streams that last: the default one, and torch's own.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext, suppress
from ctypes import byref, c_int, c_uint64, c_void_p
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Protocol

from sdtvm.errors import DeviceError
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.library_state import is_torchs_own

_LEGACY_STREAM = 1  # another name for the default stream
_NO_TIMING, _BLOCKING_SYNC = 2, 1  # CUevent_flags
_DEFAULT_QUEUE = nullcontext(0)
_KEPT_QUEUES = 4  # before a new stream takes over an idle one's; each may hold scratch memory in every kernel


class Context(Protocol):
    """What streams need of their GPU."""

    ordinal: int
    library: ctypes.CDLL

    def call(self, name: str, *arguments: object) -> None: ...

    def current(self) -> AbstractContextManager[None]: ...


@dataclass(eq=False)
class _Queue:
    """It serves one stream at a time, and passes to another only when all its work is done."""

    last_work: c_void_p
    callers: int = 0
    """Those that may have launched, and have not yet recorded `last_work`."""


class _Turn:
    """One caller's launches on a queue."""

    __slots__ = ("_queue", "_stream", "_streams")

    def __init__(self, streams: Streams, queue: _Queue, stream: int) -> None:
        self._streams, self._queue, self._stream = streams, queue, stream

    def __enter__(self) -> Hashable:
        return self._queue

    def __exit__(self, *_: object) -> None:
        self._streams.leave(self._queue, self._stream)


class Streams:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queues: dict[Hashable, _Queue] = {}
        self._lasts: dict[int, bool] = {}
        """For each handle that has been seen, whether its stream is never destroyed."""
        self._lock = fork_safe(threading.RLock())
        self._ordering: c_void_p | None = None
        self._borrowed: SimpleQueue[tuple[c_void_p, object]] | None = None

    def capture(self, stream: int) -> int | None:
        """The number of the graph capture that the stream is in."""
        if stream <= _LEGACY_STREAM:
            return None
        status, capture = c_int(), c_uint64()
        self._context.call(
            "cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(status), byref(capture), None, None, None
        )
        return capture.value if status.value else None

    def identity(self, stream: int) -> Hashable:
        """A graph may be replayed on any stream, beside other graphs, so each capture counts as another."""
        if stream <= _LEGACY_STREAM:
            return None
        if (capture := self.capture(stream)) is not None:  # when the driver would not tell the id
            return stream, capture
        if self.is_lasting(stream):
            return stream, None
        self._context.call("cuStreamGetId", c_void_p(stream), byref(number := c_uint64()))
        return number.value

    def queue(self, stream: int, needs_key: bool) -> AbstractContextManager[Hashable]:
        if stream <= _LEGACY_STREAM or (not needs_key and self.is_lasting(stream)):
            return _DEFAULT_QUEUE
        if not isinstance(identity := self.identity(stream), int):  # a lasting stream's, or a graph's
            return nullcontext(identity)
        with self._lock:
            if (queue := self._queues.get(identity)) is None:
                queue = self._queues[identity] = self._idle_queue()
            queue.callers += 1
        return _Turn(self, queue, stream)

    def leave(self, queue: _Queue, stream: int) -> None:
        with self._lock:
            queue.callers -= 1
            self._context.call("cuEventRecord", queue.last_work, c_void_p(stream))

    def finish(self, stream: int) -> bool:
        """Wait for all of sdtvm's work, and for anyone's on the default stream and on this one.

        Waiting for the whole GPU would spoil any thread's capture. So would waiting for a stream that is
        in one, or for the default stream if that is tied to it: then this returns False.
        """
        streams = {0, stream, *(handle for handle, lasts in list(self._lasts.items()) if lasts)}
        status = c_int()
        with self._context.current():
            for own in streams:
                if self._context.library.cuStreamIsCapturing(c_void_p(own), byref(status)) or status.value:
                    return False
                self._context.call("cuStreamSynchronize", c_void_p(own))
            for queue in list(self._queues.values()):
                self._context.call("cuEventSynchronize", queue.last_work)
        return True

    def hold(self, borrowed: object, stream: int) -> None:
        """Keep it alive until the stream's present work is done. A graph's operands are its owner's."""
        if self.capture(stream) is not None:
            return
        self._context.call("cuEventRecord", event := self._event(_BLOCKING_SYNC), c_void_p(stream))
        with self._lock:
            if self._borrowed is None:
                self._borrowed = SimpleQueue()
                threading.Thread(target=self._give_back, args=[self._borrowed], daemon=True).start()
        self._borrowed.put((event, borrowed))

    def marker(self) -> tuple[Callable[[int], None], Callable[[], None]]:
        """As `Device.marker`. Its event is never destroyed."""
        call, event = self._context.call, self._event()
        return lambda stream: call("cuEventRecord", event, c_void_p(stream)), partial(
            call, "cuEventSynchronize", event
        )

    def order(self, stream: int, after: int) -> None:
        with self._lock:
            self._ordering = self._ordering or self._event()
            self._context.call("cuEventRecord", self._ordering, c_void_p(after))
            self._context.call("cuStreamWaitEvent", c_void_p(stream), self._ordering, 0)

    def _give_back(self, borrowed: SimpleQueue[tuple[c_void_p, object]]) -> None:
        while True:
            event, held = borrowed.get()
            with suppress(DeviceError), self._context.current():  # a failed GPU reads nothing more
                self._context.call("cuEventSynchronize", event)
                self._context.call("cuEventDestroy_v2", event)
            del held

    def is_lasting(self, stream: int) -> bool:
        if stream <= _LEGACY_STREAM:
            return True
        if (lasts := self._lasts.get(stream)) is None:
            lasts = self._lasts[stream] = is_torchs_own(stream, self._context.ordinal)
        return lasts

    def _idle_queue(self) -> _Queue:
        if len(self._queues) >= _KEPT_QUEUES:
            with self._context.current():
                for identity, queue in self._queues.items():
                    if not queue.callers and not self._context.library.cuEventQuery(queue.last_work):
                        return self._queues.pop(identity)
        return _Queue(self._event())

    def _event(self, flags: int = 0) -> c_void_p:
        self._context.call("cuEventCreate", byref(event := c_void_p()), _NO_TIMING | flags)
        return event
