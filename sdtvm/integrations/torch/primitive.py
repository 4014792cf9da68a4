"""From one statement of an operation's rules, both a torch operator and a lean eager call.

torch.compile and other tracers need a registered operator. But its wrappers take longer than a small
kernel, and it drops forward-mode tangents without a word. So eager calls go through an autograd.Function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.autograd import Function, forward_ad

from sdtvm.errors import InputError

# torch has no public way to ask these.
_is_under_torch_func = torch._C._are_functorch_transforms_active
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_jit_tracing = torch._C._is_tracing


def is_traced() -> bool:
    """Whether something may record the operations, and so must see them all."""
    return torch.compiler.is_compiling() or bool(_count_dispatch_modes())


def is_transformed() -> bool:
    """By torch.func, or by forward mode."""
    return _is_under_torch_func() or forward_ad._current_level >= 0


def refuse_jit() -> NoReturn:
    raise InputError("torch.jit cannot hold sdtvm's kernels; use torch.compile or torch.export")


class Terminal:
    """The rules of an operation that has no derivative and no batches. It is the gradient `of` another."""

    of = ""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Nothing is saved."""

    @classmethod
    def backward(cls, *_: Any) -> NoReturn:
        raise InputError(
            f"{cls.of} has no second derivative; leave such a PyG layer out of accelerate, "
            "or write it with sums, sddmm and softmax"
        )

    jvp = backward

    @classmethod
    def batch(cls, *_: Any) -> NoReturn:
        raise InputError(f"vmap cannot run over the gradient of {cls.of}; use a loop")


def primitive(name: str, rules: Any) -> Callable[..., Any]:
    """Register a class of rules as `torch.ops.sdtvm.<name>`, and return the function that applies them.

    Beside its `schema`, the class has static methods. `run` computes, and `fake` gives an empty result.
    `setup_context`, `backward` and `jvp` are as in an autograd.Function. `batch` serves vmap: it takes
    the function to apply, the batched dimensions and the arguments, and puts the result's batch first.
    """
    run, operator = rules.run, _register(name, rules)

    def forward(*arguments: Any) -> Any:
        # A mode may be tracing, and would not see a bare kernel run.
        return operator(*arguments) if _count_dispatch_modes() else run(*arguments)

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return operator(*arguments) if forward_ad._current_level < 0 else apply_uncompiled(*arguments)
        if _is_jit_tracing():
            refuse_jit()
        if _is_under_torch_func():
            return function.apply(*arguments)
        is_recorded = torch.is_grad_enabled() or forward_ad._current_level >= 0
        return apply_directly(*arguments) if is_recorded else forward(*arguments)

    methods = {"forward": staticmethod(forward), "vmap": staticmethod(_vmap_rule(rules, call))}
    function: Any = type(rules.__name__, (rules, Function), methods)
    # Function.apply inspects the signature on every call, which only torch.func needs.
    apply_directly = super(Function, function).apply
    apply_uncompiled = torch.compiler.disable(function.apply)
    return call


def _register(name: str, rules: Any) -> Any:
    # A CUDA graph that torch.compile records would replay one matrix's kernel for every handle.
    tags = (torch.Tag.cudagraph_unsafe,)
    definition = torch.library.custom_op(
        f"sdtvm::{name}", rules.run, mutates_args=(), schema=rules.schema, tags=tags
    )
    operator = getattr(torch.ops.sdtvm, name).default
    definition.register_fake(rules.fake)
    definition.register_autograd(rules.backward, setup_context=rules.setup_context)
    definition.register_vmap(_vmap_rule(rules, operator))
    return operator


def _vmap_rule(rules: Any, apply: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, dims, *arguments: (rules.batch(apply, dims, *arguments), 0)
