"""Turning a failed allocation, by any library, into sdtvm's error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sdtvm.errors import OutOfMemory


def no_room(what: str, nbytes: int, gpu: int | None) -> OutOfMemory:
    place = "the host" if gpu is None else f"GPU {gpu}"
    return OutOfMemory(
        f"{place} is out of memory for {what} of {nbytes:,} bytes; free some, or pass fewer columns at a time"
    )


@contextmanager
def on_host(work: str) -> Iterator[None]:
    """Around work that takes a few times the matrix's bytes. The error holds none of them, for a new try."""
    try:
        yield
    except MemoryError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            error.__traceback__.tb_next.tb_next = None  # the frames that the block had entered
        if isinstance(error, OutOfMemory):
            raise
        cause = f" ({error})" if str(error) else ""
        raise OutOfMemory(
            f"the host ran out of memory while {work}{cause}; free some, or take a slice of the rows"
        ) from error
