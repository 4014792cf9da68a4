"""One sparse product of the benchmark: tune both calls, check them, and time them beside the opponents."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

import sdtvm
from benchmarks.results import Timed, timed
from benchmarks.rig import Rig
from benchmarks.suite import Loader
from sdtvm.bench import timing
from sdtvm.bench.opponent import Scores
from sdtvm.bench.product_contest import are_alike, face_cusparse, face_scipy, product_us
from sdtvm.kernel import kernel_for
from sdtvm.target import Target
from sdtvm.task import make_task
from sdtvm.tuning.choice import Choice
from sdtvm.tuning.planner import first_plan


@dataclass
class Call(Scores):
    """The whole product, or its values alone. Times are in microseconds unless their names say otherwise."""

    plan: str
    tuned: float
    untuned: float
    deterministic: float
    """Untuned."""
    tune_seconds: float
    build_seconds: float
    trials: list[Timed]
    workspace_bytes: int
    peak_bytes: int = 0
    """A, B, C and everything else on the device."""
    python_call: float | None = None

    @property
    def best(self) -> str:
        return min(self.opponents, key=self.opponents.__getitem__)


@dataclass
class ProductResult:
    matrix: str
    products: int = 0
    entries: int = 0
    calls: dict[str, Call] = field(default_factory=dict)
    with_set_up: float = 0.0
    """From SciPy matrices on the host to a finished C, with the binaries at hand."""
    refusal: str = ""


@dataclass(frozen=True)
class ProductContest:
    target: Target
    max_trials: int

    def run(self, name: str, load: Loader, rig: Rig) -> ProductResult:
        A = load()
        B = A if A.shape[0] == A.shape[1] else csr_array(A.T)
        start = rig.turns.clock()
        try:
            kernel = sdtvm.build("spgemm", A, B=B, target=self.target)
            with rig.turns.take():
                entries = kernel().nnz
        except (sdtvm.Refusal, sdtvm.DeviceError) as refusal:
            return ProductResult(name, refusal=f"{refusal} (after {rig.turns.clock() - start:.2f} s)")
        del kernel
        result = ProductResult(name, int(np.diff(B.indptr)[A.indices].sum(dtype=np.int64)), entries)
        for mode in ("whole", "values") if self.target.is_gpu else ("whole",):
            result.calls[mode] = self._run_call(mode, A, B, rig)
        with rig.turns.take():
            result.with_set_up = self._with_set_up(A, B, sdtvm.Plan.from_json(result.calls["whole"].plan))
        return result

    def _run_call(self, mode: str, A: csr_array, B: csr_array, rig: Rig) -> Call:
        task, values = make_task("spgemm", A, B=B, target=self.target, mode=mode)
        session, tuned, tune_seconds, build_seconds = rig.tune(task, values, self.max_trials)
        compared = session.best, first_plan(task), first_plan(replace(task, deterministic=True))
        others = {
            plan: kernel_for(task, values, Choice.given(task, plan)) for plan in {*compared} - {session.best}
        }
        with rig.turns.take():
            if not all(are_alike(tuned(), kernel()) for kernel in others.values()):
                raise RuntimeError("two of sdtvm's plans disagree")
            _, best, untuned, deterministic = (  # the first timing of a turn is off
                product_us(others.get(plan, tuned), mode, self.target.is_gpu)
                for plan in (session.best, *compared)
            )
            others.clear()
            C = tuned()
            call = Call(
                session.best.to_json(),
                best,
                untuned,
                deterministic,
                tune_seconds,
                build_seconds,
                list(map(timed, session.trials)),
                tuned.workspace_bytes,
            )
            call.peak_bytes = tuned.nbytes + tuned.workspace_bytes + C.nbytes
            if self.target.is_gpu:
                face_cusparse(call, mode, A, B, C)
            else:
                face_scipy(call, A, B, C)
            if mode == "values":
                run = partial(tuned, out=C)
                call.cold = timing.cold_us(run)
                call.python_call = timing.brief_call_us(run, call.tuned)
        return call

    def _with_set_up(self, A: csr_array, B: csr_array, plan: sdtvm.Plan) -> float:
        start = time.perf_counter()
        C = sdtvm.build("spgemm", A, B=B, target=self.target, plan=plan)()
        C._lease.device.synchronize()
        return (time.perf_counter() - start) * 1e6
