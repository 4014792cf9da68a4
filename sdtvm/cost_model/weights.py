"""Both models for one kind of device, and their file: NumPy's .npz, with nothing pickled."""

from __future__ import annotations

import hashlib
import io
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sdtvm.cost_model.energy import EnergyModel
from sdtvm.cost_model.forest import Forest
from sdtvm.cost_model.scale import Scale
from sdtvm.errors import InputError
from sdtvm.runtime.limits import Limits
from sdtvm.storage.cache import Folder, cache_dir, write_atomically

FORMAT = 2
SHIPPED = Path(__file__).with_name("shipped")
_HOPPER, _CPU = SHIPPED / "hopper.npz", SHIPPED / "cpu.npz"
_DAMAGE = OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile, zlib.error


@dataclass(frozen=True, eq=False)
class Weights:
    trained_on: str
    energy: Mapping[str, EnergyModel]
    """By operator."""
    columns: list[str]
    """What the forest reads, in order."""
    forest: Forest
    scale: Scale | None = None
    """Of the device that they were trained on, if the file says."""

    def save(self, path: Path) -> None:
        parts = {"forest": self.forest.packed()} | {name: vars(model) for name, model in self.energy.items()}
        arrays: dict[str, Any] = {
            f"{part}.{name}": array for part in parts for name, array in parts[part].items()
        }
        arrays |= {"trained_on": self.trained_on, "columns": self.columns, "operators": list(self.energy)}
        arrays |= {"scale": self.scale} if self.scale else {}
        np.savez_compressed(content := io.BytesIO(), format=FORMAT, **arrays)
        try:
            write_atomically(path, content.getvalue())
        except OSError as error:
            raise InputError(f"cannot write the weights to {path}: {error.strerror}") from error

    @staticmethod
    def load(path: Path) -> Weights:
        try:
            with np.load(path) as file:
                if (version := file["format"]) > FORMAT:
                    raise ValueError(f"their format is {version}, and this sdtvm reads up to {FORMAT}")

                def arrays(part: str) -> dict[str, np.ndarray]:
                    return {key.split(".")[1]: file[key] for key in file if key.startswith(f"{part}.")}

                energy = {name: EnergyModel(**arrays(name)) for name in file["operators"].tolist()}
                forest = (Forest if version == 1 else Forest.unpacked)(**arrays("forest"))
                scale = Scale(*file["scale"].tolist()) if "scale" in file else None
                return Weights(str(file["trained_on"]), energy, file["columns"].tolist(), forest, scale)
        except _DAMAGE as error:
            raise InputError(f"cannot read the weights in {path}: {error}") from error


def own_weights_path(limits: Limits) -> Path:
    """Where weights that the user trained for this architecture lie."""
    return cache_dir() / f"{Folder.WEIGHTS}/{limits.arch}.npz"


def own_weights_digest(limits: Limits) -> str:
    """Empty if there are none."""
    try:
        return hashlib.sha256(own_weights_path(limits).read_bytes()).hexdigest()
    except OSError:
        return ""


def weights_for(limits: Limits) -> Weights:
    """The user's own, or else the shipped ones. Hopper's serve every GPU."""
    own = own_weights_path(limits)
    try:
        return _loaded(own, own.stat().st_mtime_ns)
    except OSError:
        pass
    except InputError as error:
        warnings.warn(f"{error}; using the shipped ones", stacklevel=2)
    return _loaded(_HOPPER if limits.is_gpu else _CPU)


@lru_cache(maxsize=4)
def _loaded(path: Path, _modified: int = 0) -> Weights:
    return Weights.load(path)
