"""Building with CMake, once for all test processes."""

import fcntl
import shutil
import subprocess

import pytest


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(source, folder, *options):
    """Skips the test where CMake, or a package that the library needs, is absent."""
    if shutil.which("cmake") is None:
        pytest.skip("needs cmake")
    folder.mkdir(exist_ok=True)
    done = subprocess.run(["cmake", "-S", source, "-B", folder, *options], capture_output=True, text=True)
    if "sdtvm needs the package" in done.stderr:
        pytest.skip(" ".join(done.stderr[done.stderr.index("sdtvm needs") :].partition("\n\n")[0].split()))
    assert done.returncode == 0, done.stdout + done.stderr
    run("cmake", "--build", folder, "-j2")


def once(folder, make):
    """The folder, after the first process to come has called `make` on it."""
    folder.mkdir(exist_ok=True)
    with (folder / "state").open("a+") as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        state.seek(0)
        if not state.read():
            make(folder)
            state.write("made")
    return folder
