"""The secret that a user's servers and tuning sessions share, and its private file."""

from __future__ import annotations

import os
import secrets
import shlex
import tempfile
from contextlib import suppress
from pathlib import Path

from sdtvm.errors import InputError

_LEAST_CHARACTERS = 32  # whoever overhears a handshake can try guesses at leisure


def secret_path() -> Path:
    """Not in the cache, which may be shared."""
    if chosen := os.environ.get("SDTVM_SECRET_FILE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "sdtvm" / "secret"


def load_secret() -> bytes:
    """Whichever starts first, a server or a session, makes it."""
    path = secret_path()
    try:
        if not path.exists():
            _create(path)
        with path.open("rb") as file:
            status, secret = os.fstat(file.fileno()), file.read().strip()
    except OSError as error:
        raise InputError(
            f"cannot read or make the secret in {path} ({error.strerror}); "
            "set SDTVM_SECRET_FILE to a file in a folder of your own"
        ) from error
    if status.st_uid != os.geteuid():
        raise InputError(f"the secret in {path} is another user's; set SDTVM_SECRET_FILE to one of your own")
    if status.st_mode & 0o077:
        raise InputError(
            f"the secret in {path} is open to other users; run chmod 600 {shlex.quote(str(path))}, "
            "or delete it to get a new one"
        )
    if len(secret) < _LEAST_CHARACTERS:
        raise InputError(
            f"the secret in {path} has fewer than {_LEAST_CHARACTERS} characters; delete it to get a new one"
        )
    return secret


def _create(path: Path) -> None:
    """It is private and whole from the start. Of processes that start together, all read the first one's."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_hex(32), file=draft, flush=True)
        os.link(draft.name, path)
