"""Holding Ctrl-C back while TVM calls into Python.

A KeyboardInterrupt that passes through TVM corrupts its heap, or comes out as an empty RuntimeError. A
callback cannot catch it, since Python may raise it on entering the callback, before any `try`.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Holder:
    """It puts the former handler back, so that a second Ctrl-C ends a pass that never returns."""

    def __init__(self, previous: Any) -> None:
        self.previous, self.has_arrived = previous, False

    def __call__(self, *_: object) -> None:
        self.has_arrived = True
        signal.signal(signal.SIGINT, self.previous)


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    previous, is_main = signal.getsignal(signal.SIGINT), threading.current_thread() is threading.main_thread()
    if not (is_main and callable(previous)) or isinstance(previous, _Holder):
        yield
        return
    signal.signal(signal.SIGINT, holder := _Holder(previous))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if holder.has_arrived:
            signal.raise_signal(signal.SIGINT)
