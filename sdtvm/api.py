"""build, matmul, plans, features and tune."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from sdtvm.eager.dense import dense_product
from sdtvm.eager.in_place import product_in_place
from sdtvm.eager.sparse import sparse_product
from sdtvm.errors.shortage import on_host
from sdtvm.kernel import AttentionKernel, Kernel, SddmmKernel, SpgemmKernel
from sdtvm.kernel.new_values import is_sparse
from sdtvm.kernel.recipe import kernel_for
from sdtvm.ops import Operator
from sdtvm.plan import Plan
from sdtvm.planning.choice import choose
from sdtvm.task import make_task, require_known

if TYPE_CHECKING:
    from sdtvm.ops.attention import Attention
    from sdtvm.session import Session


@overload
def build(op: Literal["spgemm"], A: Any, *, plan: Plan | None = None, **options: Any) -> SpgemmKernel: ...
@overload
def build(op: Literal["sddmm"], A: Any, *, plan: Plan | None = None, **options: Any) -> SddmmKernel: ...
@overload
def build(op: Attention, A: Any, *, plan: Plan | None = None, **options: Any) -> AttentionKernel: ...
@overload
def build(op: Operator | str, A: Any, *, plan: Plan | None = None, **options: Any) -> Kernel: ...
def build(
    op: Operator | str, A: Any, *, plan: Plan | None = None, work_dir: Any = None, **options: Any
) -> Kernel | SddmmKernel | SpgemmKernel | AttentionKernel:
    """Compile `op` for the sparse matrix `A`. Nothing is measured.

    It takes `plan`; else the best that tuning has found for this task, in `work_dir` or in the cache; else
    the models' pick.

    `op` is "spmv", "spmm", "spgemm", "sddmm", an Operator or an Attention. `A` is any SciPy, torch or CuPy
    sparse matrix, or a SparseMatrix; it is copied. The options are the same for `plans` and `tune`:

    calls: how many calls to expect. The plan then has the least set-up plus run time, and not the least run
        time. `tune` stops once further trials could not be repaid.
    target: "cuda -arch=sm_90", "cuda", "llvm", a dict or a TVM Target. By default the GPU, else the CPU.
    k: the dense width to tune for; other widths work too. By default 32 for "spmm" and "sddmm", else 1.
    B: for "spgemm", the right operand. By default A.
    mode: for "spgemm", the call to tune for: "whole" for `g()`, the default, or "values" for `g(out=C)`.
    dtype: "float32", "float64", or "float16" or "bfloat16", which are added up in float32 and do not serve
        "spgemm". "float8_e4m3fn" serves only "spmv" and "spmm", and its sums and results are float32.
        "complex64" and "complex128" serve all but attention.
        By default A's. Integers become float32, or for "spgemm" float64 if exact results need that; those
        that would be rounded are refused. Naming a dtype allows rounding.
    reduce: for "spmv" and "spmm", "sum", "mean", "max" or "min" of a row's terms. An empty row gives 0.
    epilogue: what the same launch does to each result: "bias", "relu", "row_scale", a function such as
        `lambda y, bias: T.tanh(y + bias)`, or a list of these. Calls pass its operands by name.
    precision: "tf32" lets plans round float32 to TF32, for tensor cores.
    device: the number of the GPU.
    memory_limit: the most bytes that the packed matrix may take, or for "spgemm" the workspace.
    assume_finite: whether plans may multiply filled-in zeros, so that inf or NaN in X would spread.
    strategy: a name or a list of names, to list only the plans of those strategies.
    reorder: True or False, to list only plans that do, or do not, bring similar rows together,
        and the columns of a large matrix.
    deterministic: whether results must repeat bit for bit. By default they must, except for "spgemm"
        while torch's `use_deterministic_algorithms` is off.
    """
    require_known(options, "plan", "work_dir")
    return _build(op, A, plan, work_dir, options)


@on_host("building the kernel")
def _build(op: Operator | str, A: Any, plan: Plan | None, work_dir: Any, options: dict[str, Any]) -> Any:
    task, values = make_task(op, A, **options)
    return kernel_for(task, values, choose(task, plan, work_dir))


def matmul(A: Any, X: Any) -> Any:
    """One product `A @ X`, now, on X's device and stream. The result is of X's kind.

    A CSR matrix is read in place, and any other is converted first. Its indices are checked on every call,
    which waits for that check, and so cannot be captured in a CUDA graph. For many products, call `build`.

    A sparse X gives a SparseMatrix, on the GPU that holds A or X, or else on the CPU.
    """
    if (Y := product_in_place(A, X)) is not None:
        return Y
    return sparse_product(A, X) if is_sparse(X) else dense_product(A, X)


def plans(op: Operator | str, A: Any, **options: Any) -> list[Plan]:
    """Every valid Plan for the task, best guess first. The options are those of `build`."""
    from sdtvm.planning.planner import valid_plans

    with on_host("analysing the matrix"):
        return valid_plans(make_task(op, A, **options)[0])


def features(op: Operator | str, A: Any, **options: Any) -> dict[str, float]:
    """The 36 numbers from which plans are chosen, by name. The options are those of `build`."""
    with on_host("analysing the matrix"):
        return make_task(op, A, **options)[0].features


def tune(op: Operator | str, A: Any, **options: Any) -> Session:
    """Check and time the likeliest plans, and record the best for later builds.

    A candidate that is wrong, crashes or hangs is a failed trial. The options are those of `build`, and:

    max_trials: 32 by default. Trials resumed from `work_dir` count.
    timeout: the seconds after which no candidate is begun.
    work_dir: a folder that keeps every trial. The same folder resumes.
    rpc: "host:port/key" of a TVM RPC tracker, whose servers then measure.
    llm: a model's name, or an sdtvm.LLM with limits. When the search stalls, it proposes new strategies.
    builder, runner, cost_model, database: a Builder, Runner, CostModel or Database in place of sdtvm's own.
    callbacks: functions that are called with the session and each new trial.
    """
    from sdtvm.session import Workload, tune_all

    own = tune_all.__kwdefaults__ or {}
    require_known(options, *own)
    settings = {name: options.pop(name) for name in own if name in options}
    with on_host("tuning"):
        return tune_all([Workload._alone(op, A, **options)], **settings)[0]
