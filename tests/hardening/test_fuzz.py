"""Whatever a record, a work folder, a Plan or a target holds, the outcome is a right answer or our error."""

import json
import random
import warnings
from contextlib import contextmanager

import pytest

import sdtvm
from sdtvm.machine.target import as_target
from sdtvm.planning.fit import require_fit
from sdtvm.planning.records import Records
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, reference
from tests.support.effort import effort
from tests.support.fuzzing import NUMBERS, OTHERS, TOO_DEEP, damaged_json, trails, with_part
from tests.support.matrices import operand
from tests.support.parts import fake_tune
from tests.support.plans import CPU_STRATEGIES, GPU_STRATEGIES, SPGEMM_STRATEGIES, STRATEGIES, samples
from tests.support.tensor_plans import SM_90, TENSOR_STRATEGIES, allowances, sample

A = mixed()
X = operand(A, None)


@pytest.fixture
def rng():
    return random.Random(0)


class Outcomes:
    """Counts both kinds, so that a test can show that its inputs were neither all fine nor all hopeless."""

    def __init__(self):
        self.accepted = self.refused = 0

    @contextmanager
    def of(self, given):
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                yield
        except sdtvm.Error:
            self.refused += 1
        except Exception as error:
            error.add_note(f"the input was {given!r:.1500}")
            raise
        else:
            self.refused += bool(caught)
            self.accepted += not caught


@pytest.fixture
def outcomes():
    yield (counted := Outcomes())
    assert counted.accepted
    assert counted.refused


def each_field_changed(value):
    return (with_part(value, trail, part) for trail in trails(value) for part in (*NUMBERS, *OTHERS))


def assert_builds(**options):
    kernel = sdtvm.build("spmv", A, target="llvm", **options)
    assert_same(kernel(X), reference(A, X))
    kernel.explain()


def test_a_record_with_any_one_field_changed(cache, outcomes):
    fake_tune("spmv", A, max_trials=4)
    (file,), task = (cache / "records").iterdir(), make_task("spmv", A, target="llvm")[0]
    for entry in each_field_changed(json.loads(file.read_bytes().splitlines()[-1])):
        file.write_text(json.dumps(entry))
        with outcomes.of(entry):
            if record := Records(task).best():
                assert record.repaying_calls is None or record.repaying_calls >= 0
                assert f"{record.best.plan}".encode(errors="replace")


@pytest.mark.slow
def test_a_damaged_record_never_stops_a_build_or_a_tuning(cache, rng, outcomes):
    fake_tune("spmv", A, max_trials=4)
    (file,) = (cache / "records").iterdir()
    sound = file.read_bytes().splitlines()[-1]
    for line in [TOO_DEEP, *(damaged_json(sound, rng) for _ in range(effort(20, 1500)))]:
        file.write_bytes(line)
        with outcomes.of(line):
            try:
                assert_builds()
                fake_tune("spmv", A, max_trials=1)
            except sdtvm.Error as error:
                raise AssertionError("a record is only a hint") from error


@pytest.mark.slow
@pytest.mark.parametrize("name", ["session.json", "trials.jsonl"])
def test_a_damaged_work_folder(tmp_path, rng, outcomes, name):
    fake_tune("spmv", A, max_trials=3, work_dir=tmp_path)
    sound = {file: file.read_bytes() for file in tmp_path.iterdir()}
    whole = sound[tmp_path / name]
    first, _, rest = whole.partition(b"\n") if name == "trials.jsonl" else (whole, b"", b"")
    fixed = [first, TOO_DEEP, first.replace(b": 1,", b": 1e999,", 1)]
    for text in [*fixed, *(damaged_json(first, rng) for _ in range(effort(15, 1500)))]:
        for file, content in (sound | {tmp_path / name: rest + text}).items():
            file.write_bytes(content)
        with outcomes.of(text):
            assert_builds(work_dir=tmp_path)
            assert fake_tune("spmv", A, max_trials=5, work_dir=tmp_path).seconds


def test_damaged_plans_round_trip_or_are_refused(rng, outcomes):
    sound = sdtvm.plans("spmv", A, target="llvm", strategy="hybrid")[0].to_json().encode()
    for text in [TOO_DEEP, *(damaged_json(sound, rng) for _ in range(effort(1000, 100_000)))]:
        with outcomes.of(text):
            plan = sdtvm.Plan.from_json(text)
            assert sdtvm.Plan.from_json(plan.to_json()) == plan
            assert str(plan)


@pytest.mark.parametrize(
    "name", STRATEGIES + CPU_STRATEGIES + GPU_STRATEGIES + TENSOR_STRATEGIES + SPGEMM_STRATEGIES
)
def test_a_plan_with_any_one_setting_changed_fits_or_is_refused(outcomes, any_padding, name):
    """A record's plan meets nothing but this check before it is packed."""
    if name in SPGEMM_STRATEGIES:
        op, matrix, options = "spgemm", A[:97], {"mode": "values"}
    elif name in TENSOR_STRATEGIES:
        op, matrix, options = "spmm", sample(name), {"k": 64, **allowances("float16")}
    else:
        op, matrix, options = "spmm", samples(name)[0], {"k": 8}
    target = "llvm" if name in CPU_STRATEGIES else SM_90
    options |= {"target": target, "strategy": name, "reorder": None if op == "spgemm" else False}
    task, plan = make_task(op, matrix, **options)[0], sdtvm.plans(op, matrix, **options)[0]
    for fields in each_field_changed(json.loads(plan.to_json())):
        with outcomes.of(fields):
            require_fit(task, sdtvm.Plan.from_json(json.dumps(fields)))


WORDS = ["cuda", "llvm", "-arch=", "-mcpu=", "-mattr=", "-mtriple=", "-kind=", "-feature.x=", "--", "=", ","]
WORDS += ["sm_", "sm_90", "90", "00", "a", "f", "\u0669\u0660", "+avx2", "-fma", "+", "haswell", "native"]
WORDS += ["x86_64", "i386", "-sse", "-64bit", " ", " ", " ", "\0", "\n", "\ud800", "%s", "'", "9" * 5000]


def any_target(rng):
    def text():
        return "".join(rng.choices(WORDS, k=rng.randint(1, 3)))

    kind = rng.choice(["cuda", "llvm"])
    names = rng.choices(["arch"] if kind == "cuda" else ["mcpu", "mattr", "mtriple"], k=rng.randint(1, 2))
    if rng.random() < 0.3:
        values = [text(), [text()], b"+fma", *NUMBERS, *OTHERS]
        return {"kind": kind} | {rng.choice([name, name, "kind", 3]): rng.choice(values) for name in names}
    prefixes = {"arch": "sm_", "mattr": "+"}
    options = (f"-{name}={rng.choice([prefixes.get(name, ''), ''])}{text()}" for name in set(names))
    return " ".join([kind, *sorted(options)]) if rng.random() < 0.8 else text()


def test_any_target_round_trips_or_is_refused(rng, outcomes):
    for given in (any_target(rng) for _ in range(effort(3000, 300_000))):
        with outcomes.of(given):
            target = as_target(given)
            assert {target} == {as_target(str(target))}


def test_a_target_that_is_accepted_builds_or_is_refused(rng, outcomes):
    targets = set()
    for given in ["llvm", *(any_target(rng) for _ in range(effort(150, 5000)))]:
        with Outcomes().of(given):
            targets.add(as_target(given))
    for target in sorted(targets, key=str):
        with outcomes.of(target):
            assert sdtvm.build("spmv", A, target=str(target)).source
