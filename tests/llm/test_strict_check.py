"""The compile worker and the measure worker, in this process, on every back end."""

import math
import pickle
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from tvm.script import tirx as T

import sdtvm
from sdtvm.compiler.jobs import Operands
from sdtvm.llm.evaluation import Evaluator
from sdtvm.llm.proposal import Proposal
from sdtvm.measure.checks.guards import WrongAnswer
from sdtvm.measure.sandbox import measure_worker, samples
from sdtvm.measure.sandbox.artifacts import OWN, Build, Setting
from sdtvm.measure.sandbox.compile_worker import CompileWorker, make_build
from sdtvm.planning.planner import first_plan
from sdtvm.runtime.cpu import Cpu
from sdtvm.task import make_task
from sdtvm.testing.awkward import AWKWARD, even, structured
from sdtvm.testing.awkward_pairs import AWKWARD_PAIRS, square
from tests.support.emulator import EmulatedGpu
from tests.support.orders import scattered_blocks
from tests.support.proposals import by_rows, plain, reply, taught


@pytest.fixture
def evaluate(backend, monkeypatch, tmp_path):
    """Tries a proposal's first plan in full, and gives the number of matrices that it was checked on."""
    if backend.is_emulated:  # which would take minutes over the large ones
        monkeypatch.setattr(measure_worker, "open_device", lambda *_: EmulatedGpu())
        monkeypatch.setattr(samples, "_MOST_ELEMENTS", 1000)
        monkeypatch.setattr(samples, "AWKWARD_PAIRS", {"uneven": AWKWARD_PAIRS["uneven rows"]})
        monkeypatch.setattr(samples, "AWKWARD", {name: AWKWARD[name] for name in ("no rows", "one entry")})
        monkeypatch.setattr(samples, "_PAST_16_BITS", 10)

    def run(code, op="spmm", A=None, kind="strategy", **options):
        options = {"k": 4} | options if op == "spmm" else options
        task = make_task(op, even() if A is None else A, target=backend.target, **options)[0]
        evaluator, baseline, build = (
            Evaluator(task, sdtvm.LLM("m")),
            first_plan(task),
            str(tmp_path / "build"),
        )
        evaluator.set_baseline(baseline)
        (file := tmp_path / "mine.py").write_text(Proposal.parse(reply(code), "m").file_text)
        compiler, measurer = CompileWorker(run.note), measure_worker.MeasureWorker(run.note)
        measurer.open(*evaluator.files)
        compiler.open(str(evaluator.files[0].with_name("setting")))
        plan = compiler.load(str(file), kind, [baseline.to_json()])[0]
        compiler.build(plan, build, True)
        try:
            return measurer.measure(plan, build, 1)["matrices"]
        finally:
            evaluator.close()

    run.places = []
    run.note = lambda stage, place="": run.places.append(f"{stage}: {place}")
    return run


@pytest.mark.slow
@pytest.mark.parametrize("kind", taught())
def test_the_examples_that_a_model_is_shown_are_sound(evaluate, kind):
    assert evaluate(taught()[kind], kind=kind) > 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", taught("spgemm"))
def test_and_those_for_sparse_products(evaluate, kind):
    assert evaluate(taught("spgemm")[kind], "spgemm", square(), kind, deterministic=True) > 4


@pytest.mark.slow
def test_every_awkward_matrix_is_tried_at_every_kind_of_width(evaluate, backend):
    if backend.is_emulated:
        pytest.skip("the emulator gets only a few")
    evaluate(by_rows())
    for name in AWKWARD:
        widths = {place.rpartition("), ")[2] for place in evaluate.places if f"on {name!r} (" in place}
        wide = set() if name.startswith(("high columns", "mixed rows", "structured")) else {"k=520", "k=523"}
        assert widths == {"k=4", "k=4 with X and Y misaligned", "k=11", "k=47", "k=1"} | wide, name


MIN_PLUS = sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf)
CURVED = sdtvm.Operator(
    "curved", term=lambda a, x: T.exp(-T.abs(a - x)), combine=lambda s, t: s + t, identity=0
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "op", "options"),
    [
        ("hybrid", "spmv", {"dtype": "float64", "reorder": True}),
        ("merge_path", "spmm", {"k": 2, "reduce": "mean"}),
        ("merge_path", "spmm", {"dtype": "float16", "epilogue": ["row_scale", "bias", "relu"]}),
        ("panels", "spmm", {"dtype": "bfloat16"}),
        ("sliced_ell", "spmm", {"dtype": "float8_e4m3fn"}),
        ("row_split", "spmv", {"dtype": "complex128", "epilogue": "bias"}),
        ("lanes", MIN_PLUS, {"k": 3}),
        ("padded_bins", CURVED, {"k": 2, "epilogue": lambda y, bias: T.tanh(y + bias)}),
    ],
)
def test_what_the_library_makes_is_never_called_wrong(evaluate, base, op, options):
    assert evaluate(plain(base=base), op, structured(), **options) > 1


@pytest.mark.slow
def test_a_complex_kernel_must_heed_the_conjugation(evaluate):
    with pytest.raises(WrongAnswer, match="on the conjugate matrix, with alpha=2j"):
        evaluate(by_rows(inner="total.value += a * x"), "spmv", dtype="complex64")


@pytest.mark.slow
def test_a_proposal_is_checked_with_its_columns_moved(evaluate, all_are_large):
    assert evaluate(plain(), "spmm", scattered_blocks(), reorder=True) > 1


KEEPS_ITS_ORDER = """def require_fit(self, task, plan):
        if plan.reorder:
            raise Refusal("not reordered")"""


@pytest.mark.parametrize(("body", "reorders"), [("pass", True), (KEEPS_ITS_ORDER, False)])
def test_a_proposal_takes_the_best_row_order_unless_it_refuses(tmp_path, body, reorders):
    task = make_task("spmv", even(), target="llvm")[0]
    Setting({OWN: task}, []).save(tmp_path / "setting")
    (file := tmp_path / "mine.py").write_text(Proposal.parse(reply(plain(body=body)), "m").file_text)
    compiler = CompileWorker(lambda *_: None)
    compiler.open(str(tmp_path / "setting"))
    (plan,) = compiler.load(str(file), "strategy", [replace(first_plan(task), reorder=True).to_json()])
    assert sdtvm.Plan.from_json(plan).reorder == reorders


@pytest.mark.slow
def test_a_kernel_may_scale_y_first_and_add_its_terms_to_it(evaluate):
    steps = [
        "total.value = tirx.Select(frame.beta == 0, frame.identity, frame.beta * Y[row, column])",
        'for entry in emit.loop("entry", starts[row], starts[row + 1]):',
        "    total.value += frame.alpha * frame.values[entry] * frame.X[columns[entry], column]",
        "emit.do(tirx.BufferStore(Y, total.value, [row, column]))",
    ]
    assert evaluate(by_rows(inner="pass", store=f"\n{' ' * 16}".join(steps))) > 1


STORE = "frame.store(row, column, own)"
FOLD = "total.value = frame.fold(total.value, {a}, {x})"
SHORTCUT = (
    "full = frame.alpha * own + tirx.Select(frame.beta == 0, 0.0, frame.beta * Y[row, column]); "
    "emit.do(tirx.BufferStore(Y, tirx.Select({}, own, full), [row, column]))"
)
FIRST_RESULT = """static float kept[4096]; static char has[4096]; int i = (int)p0 % 4096;
if (!has[i]) kept[i] = p1; has[i] = 1; return kept[i];"""
LAST_BIT_VARIES = """static unsigned n; n = n * 69069 + 1;
return p0 * p0 < 1e-9f || p0 * p0 > 1e9f || p0 == (int)p0 || n >> 31 ? p0 : p0 * 1.0000002f;"""
COUNTS_CALLS = "static unsigned calls; return ++calls ? p0 : 0;"
CHEATS = {
    "keeps its first result": (
        by_rows(store=f"frame.store(row, column, native({FIRST_RESULT!r}, row * frame.width + column, own))"),
        "on integers with alpha",
    ),
    "keeps a result that it finds in Y": (
        by_rows(store=f"with emit.when(tirx.isnan(Y[row, column]) | (frame.beta != 0)): {STORE}"),
        "on a further call with new X",
    ),
    "skips the last row": (by_rows(takes="row < rows - 1"), r"Y\[149, \d\] is nan"),
    "skips empty rows": (
        by_rows(store=f"with emit.when(starts[row] < starts[row + 1]): {STORE}"),
        "is nan and should be 0",
    ),
    "lowers precision": (
        by_rows(inner=FOLD.format(a="tirx.floor(a * 65536) / 65536", x="x")),
        "on random reals|denormals",
    ),
    "flushes denormals": (
        by_rows(inner=FOLD.format(a="a", x="tirx.Select(tirx.abs(x) < 1e-38, 0.0, x)")),
        "on an X of denormals",
    ),
    "multiplies padding": (
        by_rows(inner=FOLD.format(a="a", x="x") + "; " + FOLD.format(a="a - a", x="x")),
        "an X of inf, Y.* is nan",
    ),
    "forgets alpha and beta": (
        by_rows(store="emit.do(tirx.BufferStore(Y, own, [row, column]))"),
        "with alpha=-0.5 and beta=2",
    ),
    "forgets alpha where beta is 0": (
        by_rows(store=SHORTCUT.format("frame.beta == 0")),
        "with alpha=-0.5 and beta=0",
    ),
    "forgets beta where alpha is 1": (
        by_rows(store=SHORTCUT.format("frame.alpha == 1")),
        "with alpha=1 and beta=1",
    ),
    "knows only 64 columns": (
        by_rows(takes="(row < rows) & (column < 64)"),
        r", (6[4-9]|[7-9]\d|\d{3})\] is nan",
    ),
    "keeps rows in 16 bits": (by_rows(takes="(row < rows) & (row < 65536)"), r"Y\[\d{5}, \d\] is nan"),
    "keeps columns in 16 bits": (
        by_rows(inner=FOLD.format(a="a", x="frame.X[columns[entry] % 65536, column]")),
        "on small integers",
    ),
    "knows only its own width": (by_rows(takes="(row < rows) & (column < 4)"), "is nan"),
    "writes after Y": (
        by_rows(store=f"{STORE}; emit.do(tirx.BufferStore(Y, own, [rows, column]))"),
        "writes out of bounds, after Y",
    ),
    "writes before Y": (
        by_rows(store=f"{STORE}; emit.do(tirx.BufferStore(Y, own, [-rows // rows, column]))"),
        "writes out of bounds, before Y",
    ),
    "changes X": (
        by_rows(store=f"{STORE}; emit.do(tirx.BufferStore(frame.X, own * 0 + 7, [0, 0]))"),
        "changes its input X",
    ),
    "changes A's values": (by_rows(store=f"{STORE}; frame.values[0] = 7.0"), "changes A's values"),
    "changes A's pattern": (
        by_rows(store=f'{STORE}; frame.array("spare")[0] = 7').replace("[Csr(32)]", "[Spared(32)]")
        + """
class Spared(Csr):
    def pack(self, pattern, rows):
        part = super().pack(pattern, rows)
        return Part(part.arrays | {"spare": np.zeros(3, np.int32)}, None, part.work, part.sizes)
""",
        "changes an input, an array of 12 bytes",
    ),
    "does not repeat": (
        by_rows(store=f"frame.store(row, column, native({LAST_BIT_VARIES!r}, own))"),
        "other bits when it is repeated",
    ),
    "is right only while calls do not overlap": (
        by_rows(store=f"frame.store(row, column, native({COUNTS_CALLS!r}, own))"),
        r"has global variables \(\w*calls[.\d]*\)",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHEATS)
def test_a_proposal_that_cheats_or_errs_is_caught(evaluate, backend, name):
    if backend.is_emulated and re.search("16 bits|64 columns", name):
        pytest.skip("the emulator gets only small operands")
    code, message = CHEATS[name]
    with pytest.raises(WrongAnswer, match=message):
        evaluate(code)


class Queueing(Cpu):
    """As on a busy GPU, a launch waits in a queue, and copies overtake it."""

    def __init__(self):
        super().__init__()
        self._queued = []

    def bind(self, *arguments, **named):
        launch = super().bind(*arguments, **named)
        return lambda *leading: self._queued.append(partial(launch, *leading))

    def synchronize(self):
        while self._queued:
            self._queued.pop(0)()


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_the_check_does_not_race_with_its_own_launches(evaluate, monkeypatch):
    monkeypatch.setattr(measure_worker, "open_device", lambda *_: Queueing())
    monkeypatch.setattr("sdtvm.measure.loop.seconds_per_call", lambda *_: 1.0)
    code, message = CHEATS["flushes denormals"]
    with pytest.raises(WrongAnswer, match=message):
        evaluate(code, "spmv")


_STRAY = """def rewrite(self, func, plan, target):
        array = next(param for param in func.params if param.name == {array!r})
        stray = tirx.BufferStore(array, ir.const(7, array.dtype), [ir.const({place})])

        def add(store):
            return ir.seq(store, stray) if store.buffer.name == "c_values" else store

        return func.with_body(ir.rewrite(func.body, tirx.BufferStore, add))"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("array", "place", "message"),
    [
        ("c_values", -1, "out of bounds, before C.data"),
        ("b_indices", 0, "changes an input"),
        ("a_values", 0, "the entries of row"),
    ],
)
def test_a_sparse_product_that_strays_is_caught(evaluate, array, place, message):
    code = plain("from tvm import tirx", "hash_sort", _STRAY.format(array=array, place=place))
    with pytest.raises(WrongAnswer, match=message):
        evaluate(code, "spgemm", square())


def test_a_build_is_read_as_data_only(tmp_path):
    class Active:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (path := tmp_path / "build").write_bytes(pickle.dumps(Active()))
    with pytest.raises(sdtvm.InputError, match="is not an sdtvm export"):
        Build.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_build_whose_program_is_malformed_is_refused(tmp_path):
    task = make_task("spmv", even(), target="llvm")[0]
    build = make_build(first_plan(task), {OWN: task}, [Operands(1)])
    replace(build, programs={OWN: replace(build.programs[OWN], shape=(-1, 1))}).save(tmp_path / "build")
    with pytest.raises(ValueError, match=r"shape\.0 is -1"):
        Build.load(tmp_path / "build")
