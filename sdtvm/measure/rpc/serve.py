"""`sdtvm serve`: it lends this machine, through a TVM RPC tracker, to sessions that have the secret.

TVM's own server obeys anyone, forks for each session, which CUDA does not survive, and stops when one
crashes. This one gives each session a fresh measuring process, whose TVM RPC runs over a pipe, and passes
on the calls that come over an authenticated channel.
"""

from __future__ import annotations

import ipaddress
import json
import logging
import marshal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

from sdtvm.errors import InputError, TuningError
from sdtvm.measure.processes.client import in_background
from sdtvm.measure.processes.runner import MeasuringProcess
from sdtvm.measure.rpc.channel import Channel
from sdtvm.measure.rpc.listener import Listener
from sdtvm.measure.rpc.secret import load_secret, secret_path
from sdtvm.measure.rpc.tracker import Address, Tracker
from sdtvm.measure.temporary import temporary_folder

log = logging.getLogger("sdtvm.serve")

_TICK_SECONDS, _POLL_SECONDS = 1, 0.05
_LONGEST_PAUSE = 8  # seconds between attempts at a tracker that does not answer


def serve(tracker: Address, key: str, host: str = "127.0.0.1", port: int = 0) -> NoReturn:
    """Offer this machine to the tracker until the process is ended. Port 0 takes any free one."""
    if not key or key.split() != [key] or ":" in key:
        raise InputError(f"a key is one word without a colon, got {key!r}")
    temporary_folder().cleanup()  # so that an unusable TMPDIR fails now, and not in every session
    listener = Listener(host, port, load_secret())
    log.info("serving on %s under the key %r of the tracker at %s", listener.address, key, tracker)
    log.info("a session needs the secret in %s", secret_path())
    offer = _Offer(tracker, key, listener.address)
    while True:
        offer.renew()
        if session := listener.next_session(_TICK_SECONDS):
            _serve_session(*session)
            offer.is_due = True


class _Offer:
    """This server's place in the tracker's queue, which outlives the tracker and any tunnel to it."""

    def __init__(self, tracker: Address, key: str, own: Address) -> None:
        self._address, self._key = tracker, key
        self._own = None if ipaddress.ip_address(own.host).is_unspecified else own.host, own.port
        self._tracker: Tracker | None = None
        self._pause, self._next_attempt = 0, 0.0
        self.is_due = True

    def renew(self) -> None:
        """Whoever has taken the offer has until the next call to come."""
        if time.monotonic() < self._next_attempt:
            return
        try:
            if self._tracker is None:
                self._tracker, self.is_due = Tracker(self._address, self._key), True
                self._tracker.register(*self._own)
            is_taken = not self._tracker.has_offer()
            if is_taken and self.is_due:
                self._tracker.offer(*self._own)
            self.is_due = is_taken and not self.is_due
        except OSError as error:
            self._back_off(error)
        else:
            if self._pause:
                log.info("the tracker at %s answers", self._address)
            self._pause = 0

    def _back_off(self, error: OSError) -> None:
        if not self._pause:
            log.warning(
                "no tracker answers at %s (%s); check it and any tunnel. Trying again until it does",
                self._address,
                error.strerror or error,
            )
        if self._tracker:
            self._tracker.close()
        self._tracker, self._pause = None, min(2 * self._pause or 1, _LONGEST_PAUSE)
        self._next_attempt = time.monotonic() + self._pause


def _serve_session(channel: Channel, host: str) -> None:
    with closing(channel):
        if channel.has_hung_up():  # while another session ran
            return
        log.info("a session from %s has begun", host)
        try:
            with temporary_folder() as folder:
                ended_by = _measure_for(channel, MeasuringProcess(Path(folder)))
        except TuningError as error:
            log.warning("%s", error)
            refusal, ended_by = json.dumps({"error": str(error)}), ""
            _relay(channel, lambda *_: refusal)
        log.info("the session has %s", f"crashed ({ended_by})" if ended_by else "ended")


def _measure_for(channel: Channel, process: MeasuringProcess) -> str:
    """Until either end has gone. Returns the name of the signal that ended the process, if one did."""
    try:
        relay = in_background(_relay, channel, lambda *call: process.start_call(*call).result())
        while not (relay.done() or channel.has_hung_up(_POLL_SECONDS)):
            pass
    finally:
        ended_by = process.stop()
    return ended_by


def _relay(channel: Channel, answer: Callable[..., str | None]) -> None:
    with suppress(OSError):
        while (reply := answer(*marshal.loads(channel.receive()))) is not None:
            channel.send(reply.encode())
