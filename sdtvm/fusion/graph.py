"""A traced function, as a graph of operations on vectors of one length and on scalars."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from typing import NamedTuple

import numpy as np

from sdtvm.matrix.dtypes import part_dtype

REDUCTIONS = ("dot", "largest")
GIVEN = ("argument", "diagonal", "state", "result")
"""The operations whose values are in memory when their section begins."""


class Role(Enum):
    """What an argument is. The last three are matrices."""

    CONSTANT = "None or a string, on which the code may depend"
    NUMBER = "a Python number"
    SCALAR = "an array without axes"
    VECTOR = "an array with one axis"
    CALLBACK = "a Python function"
    CSR = "the fused kernel multiplies by it"
    KERNEL = "its own launches multiply by it, between the fused kernel's"
    OPERATOR = "Python multiplies by it"

    __hash__ = object.__hash__  # every call hashes its arguments' roles, and Enum's own is in Python


class Argument(NamedTuple):
    """All that the code knows of one."""

    role: Role
    dtype: str = ""
    is_large: bool = False
    """Whether it is CSR that would push the vectors out of a GPU's cache."""
    constant: str | None = None

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")


class Node(NamedTuple):
    """Beside the elementwise operations of `arithmetic`, and REDUCTIONS, `op` may be:

    argument, diagonal   of the `argument`
    constant, length     a scalar: the `number`, or the vectors' length
    product, callback    of the `argument` and the operand. Without one, the product of CSR is its diagonal
    state                what a loop carries. The operand is its first value
    break                ends the loop if the first operand holds. The others become the loop's results
    result               of the loop before it
    """

    op: str
    operands: tuple[int, ...] = ()
    """Their places among the graph's nodes."""
    is_vector: bool = False
    is_complex: bool = False
    argument: int = -1
    number: str = ""
    """As text, since NaN differs from itself, and -0.0 does not from 0.0."""


class Loop(NamedTuple):
    body: range
    """Its nodes. Its results follow them."""
    updates: tuple[tuple[int, int], ...]
    """Each state, and its value in the next iteration."""


@dataclass
class Graph:
    arguments: tuple[Argument, ...]
    nodes: list[Node] = field(default_factory=list)
    """Each after its operands."""
    loops: list[Loop] = field(default_factory=list)
    returned: tuple[int, ...] = ()

    @property
    def precision(self) -> str:
        """The real dtype of all vectors that it computes. Scalars are always of double precision."""
        voters = Role.VECTOR, Role.CSR, Role.KERNEL, Role.OPERATOR
        return precision_of(*(own.dtype for own in self.arguments if own.role in voters)).name

    def dtype_of(self, place: int) -> np.dtype:
        """As the node's value lies in memory."""
        node = self.nodes[place]
        if node.op in ("argument", "diagonal"):
            return np.dtype(self.arguments[node.argument].dtype)
        return self.working_dtype(node)

    def working_dtype(self, node: Node) -> np.dtype:
        real = np.dtype(self.precision if node.is_vector else np.float64)
        return np.result_type(real, np.complex64) if node.is_complex else real

    def role_of(self, place: int) -> Role | None:
        """Of the argument that a product or a callback applies."""
        node = self.nodes[place]
        is_applied = node.op in ("product", "callback")
        return self.arguments[node.argument].role if is_applied else None


@cache
def precision_of(*dtypes: str) -> np.dtype:
    """The real dtype to which NumPy promotes these. Only vectors and matrices have a say, and no scalar."""
    return part_dtype(np.result_type(np.float32, *dtypes))
