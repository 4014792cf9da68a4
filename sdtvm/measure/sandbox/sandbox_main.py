"""The inside of a sandbox: it locks itself in, and only then imports what it serves."""

from __future__ import annotations

import ctypes
import json
import os
import resource
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path

from sdtvm.errors import Error
from sdtvm.measure.sandbox import landlock

_DIE_WITH_PARENT, _ADOPT_ORPHANS = 1, 36
_LAST_FRAMES = 3


def main() -> None:
    """Answer each line of JSON, a method and its arguments, with lines for its stages and one for its end."""
    terms = json.loads(sys.argv[-1])
    for option, value in ((_DIE_WITH_PARENT, signal.SIGKILL), (_ADOPT_ORPHANS, 1)):
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_FSIZE, terms["file_bytes"])):
        allowed = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if allowed < 0 else min(most, allowed),) * 2)
    landlock.restrict(terms["readable"], terms["writable"])

    def say(**fields: object) -> None:
        print(json.dumps(fields), file=answers, flush=True)

    with os.fdopen(terms["channel"]) as requests, os.fdopen(os.dup(terms["channel"]), "w") as answers:
        module, _, name = terms["service"].rpartition(".")
        service = getattr(import_module(module), name)(lambda stage, place="": say(stage=stage, place=place))
        for method, *arguments in map(json.loads, requests):
            try:
                say(result=getattr(service, method)(*arguments))
            except BaseException as error:  # a proposal may raise anything, or call exit
                say(error=explained(error))


def explained(error: BaseException) -> str:
    """The first cause, after the proposal's own frames and the innermost ones. Files go by their names."""
    while isinstance(error, Error) and error.__cause__ is not None:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    innermost = [] if isinstance(error, Error) else frames[-_LAST_FRAMES:]
    shown = [frame for frame in frames if Path(frame.filename).parent.name == "given" or frame in innermost]
    lines = [f"  {Path(f.filename).name}:{f.lineno}, in {f.name}: {f.line}" for f in shown[-8:]]
    message = str(error) if isinstance(error, Error) else "".join(traceback.format_exception_only(error))
    return "\n".join([message.strip(), *lines])
