"""What the builder's and the runner's child processes have in common."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

_START = """
import importlib, json, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
sys.path[:] = json.loads(sys.argv[1])
importlib.import_module(sys.argv[3]).main()
"""


def command(module: str, import_path: Sequence[object] | None = None) -> list[str]:
    """Runs `module.main()`, by default with this process's import path. The user's script is not rerun."""
    return [
        sys.executable,
        "-P",
        "-c",
        _START,
        json.dumps(list(map(str, import_path or sys.path))),
        str(os.getpid()),
        module,
    ]


def exit_with_parent(clean_up: Callable[[], None] = lambda: None) -> None:
    """End this process when its parent has gone, even in the middle of a candidate that hangs."""
    parent = int(sys.argv[2])  # it may have gone during the imports

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        clean_up()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
