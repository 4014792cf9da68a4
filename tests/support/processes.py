"""Scripts and servers that tests start."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None\n"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def python(*arguments, **options):
    process = psutil.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, text=True, **options)
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def script(text, *arguments, **options):
    return python("-c", WITHOUT_TORCH + text, *arguments, **{"stdout": subprocess.PIPE} | options)


def printed(text, *arguments, cwd=ROOT):
    """What a script prints, as JSON. It imports the sdtvm in `cwd`, and could import torch."""
    return json.loads(subprocess.check_output([sys.executable, "-c", text, *map(str, arguments)], cwd=cwd))
