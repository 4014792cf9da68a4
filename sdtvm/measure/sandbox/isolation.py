"""What a sandboxed process may see of the machine, and the means that this machine has of enforcing it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from sdtvm.errors import InputError
from sdtvm.measure.sandbox import landlock
from sdtvm.strategy.loader import LIBRARY

PACKAGE = Path(__file__).resolve().parents[2]

_SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/alternatives", "/etc/ld.so.cache", "/nix/store"]
_PROCESS_FILES = ["/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/dev/urandom"]
_DRIVER_FILES = ["/proc/driver", "/proc/devices", "/proc/modules", "/proc/sys/vm"]
_DEPENDENCIES = ("tvm", "tvm_ffi", "numpy", "scipy", "ml_dtypes", "psutil", "cuda", "nvidia")
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_VARIABLES = ["PATH", "LD_LIBRARY_PATH", "OMP_NUM_THREADS", "TVM_NUM_THREADS"]
_VARIABLES += ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", *_TOOLKIT_VARIABLES]
_BUBBLEWRAP = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]


def environment(scratch: Path) -> dict[str, str]:
    """Only what is named here, so no key of any service. The cache is the scratch folder's own."""
    kept = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    own = dict.fromkeys(("HOME", "TMPDIR", "SDTVM_CACHE_DIR"), str(scratch))
    return kept | own | {"PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1", "OPENBLAS_NUM_THREADS": "1"}


def import_path() -> list[str]:
    """This process's, less the folders of the user's own code, where secrets tend to lie."""
    specs = filter(None, map(find_spec, _DEPENDENCIES))
    homes = {Path(folder).parent for spec in specs for folder in spec.submodule_search_locations or ()}
    standard = Path(sysconfig.get_path("stdlib"))
    return [entry for entry in sys.path if Path(entry) in homes or Path(entry).is_relative_to(standard)]


def software() -> list[str]:
    """The folders of the system, of Python, of the compilers and of sdtvm."""
    tools = [Path(linker).resolve().parents[1]] if (linker := shutil.which("cc")) else []
    toolkits = [*(os.environ.get(name, "") for name in _TOOLKIT_VARIABLES), "/usr/local/cuda"]
    libraries = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *toolkits]
    own: list[str | Path] = [
        sys.prefix,
        sys.base_prefix,
        Path(sys.executable).parent,
        *import_path(),
        PACKAGE,
        LIBRARY,
    ]
    folders = (Path(path) for path in [*_SYSTEM, *own, *tools, *libraries] if os.path.isabs(path))
    # Python or a compiler may be installed straight under the home folder, or the root.
    home = Path.home().resolve()
    return list(dict.fromkeys(str(path) for path in folders if not home.is_relative_to(path.resolve())))


def gpu_devices() -> list[str]:
    return [*map(str, Path("/dev").glob("nvidia*")), "/dev/dxg"]


def landlock_paths(readable: Sequence[str], scratch: Path, has_gpu: bool) -> tuple[list[str], list[str]]:
    """What is left readable and writable. CUDA names its threads through /proc/self."""
    may_read = [*readable, *_PROCESS_FILES, *(_DRIVER_FILES if has_gpu else ())]
    return may_read, [str(scratch), "/dev/null", *([*gpu_devices(), "/proc/self"] if has_gpu else ())]


def bubblewrap(readable: Sequence[str], scratch: Path, has_gpu: bool) -> list[str]:
    """What to put before a command. It is nothing where bubblewrap is missing or not allowed."""
    if not (program := _working_bubblewrap(shutil.which("bwrap"))):
        return []
    mounts = [("--ro-bind-try", path) for path in _outermost(readable)] + [("--bind", str(scratch))]
    mounts += [("--dev-bind-try", device) for device in gpu_devices() if has_gpu]
    binds = [word for how, path in mounts for word in (how, path, path)]
    return [program, *_BUBBLEWRAP, *binds, "--remount-ro", "/dev", "--remount-ro", "/", "--"]


def _outermost(paths: Sequence[str]) -> list[str]:
    """Nothing can be mounted on a link inside another mount, so the link's target is mounted instead."""
    named = dict.fromkeys(form for path in map(Path, paths) for form in (path, path.resolve()))
    return [str(path) for path in named if named.keys().isdisjoint(path.parents)]


def gaps() -> list[str]:
    """What the system cannot keep from a proposal here."""
    if _working_bubblewrap(shutil.which("bwrap")):
        return []
    files, network, _ = landlock.known_rights()
    return [what for what, rights in (("your files", files), ("the network", network)) if not rights]


def require_sandbox(allow_unsandboxed: bool) -> None:
    if not allow_unsandboxed and (exposed := " or ".join(gaps())):
        raise InputError(
            f"llm= runs model-written code, and no sandbox here keeps it from {exposed}; install bubblewrap "
            "and allow it user namespaces, or accept that with llm=sdtvm.LLM(..., allow_unsandboxed=True)"
        )


@cache
def _working_bubblewrap(program: str | None) -> str | None:
    if program is None:
        return None
    trial = [program, "--ro-bind", "/", "/", *_BUBBLEWRAP, "--", sys.executable, "-IS", "-c", ""]
    return None if subprocess.run(trial, capture_output=True, env={}).returncode else program
