"""What an entry point of a Program takes, and the binding of a call's shapes to that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sdtvm.errors import InputError
from sdtvm.runtime.broadcast import Shape, broadcast_strides

MAX_SIZE = 1 << 30  # kernels count a size in 32 bits, up to the end of its last tile

Shapes = Mapping[str, Shape]
Advice = Callable[[str, Shapes], str | None]
"""A remedy for the input of this name, given the shapes of all inputs. None leaves it to the parameter."""


@dataclass(frozen=True)
class Parameter:
    """An array is passed as its address, and one that is broadcast as its address and two strides."""

    name: str
    role: Literal["input", "output", "broadcast", "scalar"]
    shapes: Sequence[Sequence[int | str]] = ()
    """Those that it may have, in numbers and the names of sizes. The first input's rank picks the output's.

    A broadcast array follows the output. Other arrays without a shape are sdtvm's own, and go unchecked.
    """
    advice: str = ""
    """The usual remedy for a wrong shape."""


@dataclass(frozen=True)
class Binding:
    """What the shapes of a call's inputs decide."""

    sizes: tuple[int, ...]
    output_shape: Shape
    strides: Mapping[str, tuple[int, int]]
    """Of the inputs that are broadcast."""


@dataclass(frozen=True)
class Signature:
    parameters: Sequence[Parameter]
    sizes: Sequence[str] = ()
    """The names that shapes may use. One that no input's shape gives is 1."""

    @property
    def argument_count(self) -> int:
        return sum(3 if parameter.role == "broadcast" else 1 for parameter in self.parameters)

    def names(self, *roles: str) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.role in roles]

    def bind(self, kernel: str, shapes: Shapes, advise: Advice = lambda *_: None) -> Binding:
        """`shapes` are those of the inputs and the broadcast arrays. `kernel` names it in an error."""
        known: dict[str, int] = {}
        inputs = [parameter for parameter in self.parameters if parameter.role == "input"]
        forms = [_match(parameter, shapes[parameter.name], known) for parameter in inputs]
        if None in forms:
            misfit = inputs[forms.index(None)]
            related = [other for other in inputs if other is misfit or _sizes_of(other) & _sizes_of(misfit)]
            remedy = advise(misfit.name, shapes) or misfit.advice
            raise InputError(f"{kernel} expects {_expected(related, shapes)}; {remedy}")
        sizes = {name: known.get(name, 1) for name in self.sizes}
        extents = next((own.shapes[forms[0] or 0] for own in self.parameters if own.role == "output"), ())
        output = tuple(sizes[extent] if isinstance(extent, str) else extent for extent in extents)
        strides = {name: broadcast_strides(name, shapes[name], output) for name in self.names("broadcast")}
        return Binding(tuple(sizes.values()), output, strides)


def _match(parameter: Parameter, shape: Shape, known: dict[str, int]) -> int | None:
    """Which of the parameter's shapes it has. The sizes that it gives join those that are `known`."""
    for form, extents in enumerate(parameter.shapes):
        if len(extents) == len(shape) and all(
            found == (known.setdefault(extent, found) if isinstance(extent, str) else extent)
            for extent, found in zip(extents, shape, strict=True)
        ):
            return form
    return None


def _sizes_of(parameter: Parameter) -> set[str]:
    return {extent for extents in parameter.shapes for extent in extents if isinstance(extent, str)}


def _expected(parameters: list[Parameter], shapes: Shapes) -> str:
    ordered = sorted(parameters, key=lambda parameter: parameter.name)
    wanted = (f"{own.name} of shape {' or '.join(map(_shown, own.shapes))}" for own in ordered)
    return f"{' and '.join(wanted)}, got {' and '.join(_shown(shapes[own.name]) for own in ordered)}"


def _shown(extents: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, extents))}{',' * (len(extents) == 1)})"
