"""The secret, and the channel on which every message proves it."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import sdtvm
from sdtvm.measure.processes.client import in_background
from sdtvm.measure.rpc.channel import Channel, WrongSecret
from sdtvm.measure.rpc.secret import load_secret

SECRET = b"0123456789abcdef" * 4


class Recorded(socket.socket):
    def __init__(self, connection):
        super().__init__(fileno=connection.detach())
        self.sent = []

    def sendall(self, data, *flags):
        self.sent.append(data)
        super().sendall(data, *flags)


@pytest.fixture
def connect():
    """Gives both ends of a new connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        yield lambda: [
            stack.enter_context(Recorded(end))
            for end in (socket.create_connection(listener.getsockname()), listener.accept()[0])
        ]


def opened(near, far):
    session, server = Channel(near), Channel(far)
    accepted = in_background(server.open_as_server, SECRET)
    session.open_as_session(SECRET)
    accepted.result()
    return session, server


def test_messages_pass_both_ways_and_the_secret_does_not(connect):
    session, server = opened(*(ends := connect()))
    large = os.urandom(5 << 20)
    in_background(session.send, large)
    assert server.receive() == large
    server.send(b"done")
    assert session.receive() == b"done"
    assert SECRET[:16] not in b"".join(ends[0].sent + ends[1].sent)


def test_both_ends_learn_that_their_secrets_differ(connect):
    session, server = map(Channel, connect())
    accepted = in_background(server.open_as_server, SECRET)
    with pytest.raises(WrongSecret):
        session.open_as_session(SECRET[::-1])
    assert isinstance(accepted.exception(), WrongSecret)


@pytest.mark.parametrize(
    "stray",
    [lambda own, _: own, lambda own, _: own.replace(b"first", b"other"), lambda _, theirs: theirs],
    ids=["repeated", "changed", "sent back"],
)
def test_holding_an_open_connection_is_not_enough(connect, stray):
    session, server = opened(*(ends := connect()))
    session.send(b"first")
    assert server.receive() == b"first"
    server.send(b"one")
    server.send(b"two")  # whose number is that of the session's next message
    ends[0].sendall(stray(ends[0].sent[-1], ends[1].sent[-1]))
    with pytest.raises(WrongSecret):
        server.receive()


def test_a_recorded_handshake_opens_nothing(connect):
    opened(*(earlier := connect()))
    near, far = connect()
    near.sendall(b"".join(earlier[0].sent))
    with pytest.raises(WrongSecret):
        Channel(far).open_as_server(SECRET)


def test_a_stranger_cannot_make_a_server_read_much(connect):
    near, far = connect()
    near.sendall(b"sdtvm/1\n" + bytes(32) + (1 << 20).to_bytes(8, "little"))
    with closing(Channel(far)) as server, pytest.raises(ConnectionError, match="1,048,576 bytes"):
        server.open_as_server(SECRET)


@pytest.fixture
def file(monkeypatch, tmp_path):
    monkeypatch.setenv("SDTVM_SECRET_FILE", str(path := tmp_path / "new" / "secret"))
    return path


def test_all_who_start_together_get_one_private_secret(file):
    with ThreadPoolExecutor(8) as pool:
        (secret,) = set(pool.map(lambda _: load_secret(), range(8)))
    assert (len(secret), file.stat().st_mode & 0o777, list(file.parent.iterdir())) == (64, 0o600, [file])
    file.unlink()
    assert load_secret() != secret


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.chmod(0o640), "open to other users; run chmod 600"),
        (lambda file: file.write_text("\n"), "fewer than 32 characters"),
        (lambda file: (file.unlink(), file.mkdir()), "cannot read or make the secret"),
    ],
)
def test_a_secret_that_is_none_is_refused(file, spoil, message):
    load_secret()
    spoil(file)
    with pytest.raises(sdtvm.InputError, match=message):
        load_secret()
