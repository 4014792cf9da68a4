"""SparseLinear: a pruned nn.Linear that stores, multiplies and trains only the weights that were kept."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count
from sdtvm.integrations.torch.kernels import Kernels, coordinates
from sdtvm.integrations.torch.module import BUILD_OPTIONS, SparseMM
from sdtvm.integrations.torch.primitive import is_traced
from sdtvm.integrations.torch.vectors import as_tensor

_SAMPLES = 8  # a batch is padded to a multiple, so that one binary with the widest loads serves every size
_USUAL_BATCH = 256
_WRITES = re.compile(
    r"(?!requires_grad|detach|share_memory)[a-z]\w*_|__(setitem|i(add|sub|mul|truediv|pow))__"
)


class SparseLinear(nn.Module):
    """`X @ W.T + bias`, for X (..., in_features). Make one `from_dense`, or load a checkpoint into one.

    `matrix` is W as a trainable SparseMM. The options are those by which that builds its kernels, and `k`
    is the batch size to plan for.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.in_features = as_count("in_features", in_features, 0)
        self.out_features = as_count("out_features", out_features, 0)
        _require_known(options)
        batch = as_count("k", options.get("k", _USUAL_BATCH), 1)
        self._options: dict[str, Any] = options | {"k": batch + -batch % _SAMPLES}
        like = torch.zeros(out_features, device=device, dtype=dtype)
        self.matrix = self._matrix_of(like.new_empty(2, 0, dtype=torch.int64), like[:0])
        self.register_parameter("bias", nn.Parameter(like) if bias else None)
        # A layer that has a hook keeps TransformerEncoderLayer from multiplying by `weight` itself.
        self.register_forward_pre_hook(_keep_forward)

    @classmethod
    def from_dense(cls, linear: nn.Linear, **options: Any) -> SparseLinear:
        """With the weights that are not 0, as after `torch.nn.utils.prune`, and a copy of the bias."""
        if not isinstance(linear, nn.Linear):
            raise InputTypeError(
                f"from_dense takes an nn.Linear, not {type(linear).__name__}; for a matrix use SparseMM"
            )
        _require_known(options)
        weight, bias = (_current(linear, name) for name in ("weight", "bias"))
        layer = cls(
            weight.shape[1], weight.shape[0], bias is not None, weight.device, weight.dtype, **options
        )
        layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
        for name, own in linear.named_parameters():
            (layer.bias if "bias" in name else layer.matrix).requires_grad_(own.requires_grad)
        return layer.train(linear.training)

    def forward(self, X: Tensor) -> Tensor:
        if X.layout == torch.jagged:
            return torch.nested.nested_tensor_from_jagged(self.forward(X.values()), X.offsets(), X.lengths())
        if X.is_nested:  # as TransformerEncoder makes of a padded batch
            parts = X.unbind()
            results = self.forward(torch.cat(parts)).split([len(part) for part in parts])
            return torch.nested.as_nested_tensor(list(results))
        if X.dim() == 0 or X.shape[-1] != self.in_features:
            raise InputError(f"expected X of shape (..., {self.in_features}), got {tuple(X.shape)}")
        samples = torch.atleast_2d(X).flatten(0, -2)
        count = samples.shape[0]
        padding = 0 if torch.compiler._is_exporting_flag else -count % _SAMPLES  # it would fix the batch size
        columns = nn.functional.pad(samples.T, (0, padding)).contiguous()
        Y = self.matrix(columns)[:, :count].T.contiguous().view(*X.shape[:-1], self.out_features)
        return Y if self.bias is None else Y + self.bias.to(Y.dtype)

    @property
    def weight(self) -> Tensor:
        """A dense copy, with a gradient, for code that reads a Linear's. It refuses to be written to."""
        values = self.matrix.values
        assert values is not None
        indices = as_tensor(coordinates(self.matrix._kernels.matrix.pattern))
        rows, cols = indices.to(values.device, torch.int64)
        dense = values.new_zeros(self.matrix.shape).index_put((rows, cols), values, accumulate=True)
        return dense if is_traced() else dense.as_subclass(_ReadOnly)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )

    def _matrix_of(self, indices: Tensor, values: Tensor) -> SparseMM:
        shape = self.out_features, self.in_features
        A = torch.sparse_coo_tensor(indices, values, shape, device=values.device, check_invariants=False)
        matrix = SparseMM(A, trainable=True, **self._options)
        matrix._adopt(Kernels(matrix._kernels.matrix, replace(matrix._kernels.settings, has_one_width=True)))
        return matrix

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """It takes the checkpoint's pattern, or that of a dense `weight`, and keeps its own parameter."""
        keys, shape = [f"{prefix}matrix.{name}" for name in ("shape", "indices", "values")], self.matrix.shape
        for key in (prefix + "weight", prefix + "bias"):
            if f"{key}_orig" in state and f"{key}_mask" in state:
                state[key] = state.pop(f"{key}_orig") * state.pop(f"{key}_mask")
        if (weight := state.pop(prefix + "weight", None)) is not None:
            indices = weight.nonzero().T
            state |= zip(keys, (torch.tensor(weight.shape), indices, weight.detach()[*indices]), strict=True)
        if all(key in state for key in keys):
            saved, indices, values = (state[key] for key in keys)
            if tuple(saved.tolist()) != shape:
                rest[-1].append(
                    f"{prefix}weight has the shape {tuple(saved.tolist())}, and this layer {shape}"
                )
                state |= self.matrix.state_dict(prefix=prefix + "matrix.")  # which then has no complaint
            elif not torch.equal(indices.cpu().int(), self.matrix._pattern_state()["indices"]):
                self._take_pattern(indices, values)
        super()._load_from_state_dict(state, prefix, *rest)

    def _take_pattern(self, indices: Tensor, values: Tensor) -> None:
        """The parameter stays the same object, so that an optimiser that has not stepped yet can train it."""
        parameter = self.matrix.values
        assert parameter is not None
        matrix = self._matrix_of(indices.to(parameter.device, torch.int64), values.detach().to(parameter))
        assert matrix.values is not None
        # An earlier result may hold the parameter's accumulator, of the old shape. A new dtype detaches that.
        parameter.grad, parameter.data = None, parameter.new_empty(0, dtype=torch.complex64)
        parameter.data = matrix.values.data
        matrix.values, self.matrix = parameter, matrix.train(self.training)


def _refuse_write(*_: Any, **__: Any) -> NoReturn:
    raise InputError(
        "a SparseLinear's weight is a copy, so a write to it would be lost; write to layer.matrix.values, "
        'or call layer.load_state_dict({"weight": W}, strict=False)'
    )


class _ReadOnly(Tensor):
    """Its in-place methods refuse, as do those of its `data` and its slices. Other results are plain tensors.

    A `__torch_function__` would catch more, but would turn TransformerEncoder from its nested tensors.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl
    data = property(lambda self: self.detach().as_subclass(_ReadOnly), _refuse_write)

    def __getitem__(self, index: Any) -> Tensor:
        return part.as_subclass(_ReadOnly) if (part := super().__getitem__(index))._is_view() else part

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone()


for _name in dir(Tensor):
    if _WRITES.fullmatch(_name):
        setattr(_ReadOnly, _name, _refuse_write)


def _require_known(options: dict[str, Any]) -> None:
    if unknown := options.keys() - BUILD_OPTIONS:
        raise InputTypeError(f"SparseLinear has no option {min(unknown)}; it has {', '.join(BUILD_OPTIONS)}")


def _current(linear: nn.Linear, name: str) -> Any:
    """`prune` works out the masked tensor only before a call, so that may be stale."""
    mask = getattr(linear, f"{name}_mask", None)
    if mask is None and hasattr(linear, f"{name}_orig"):
        raise InputError(
            f"a hook works out this layer's {name}; remove it first, as remove_spectral_norm does"
        )
    return getattr(linear, name) if mask is None else getattr(linear, f"{name}_orig") * mask


def _keep_forward(_layer: nn.Module, _arguments: Any) -> None:
    return None
