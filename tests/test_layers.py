"""Imports point one way."""

import ast

import pytest

import sdtvm
from sdtvm.imports import fingerprint
from tests.support.processes import ROOT, printed

LAYERS = """
    errors imports storage plan matrix io testing runtime programs export machine ir parallel analysis
    formats ops passes codegen fusion task strategy schedules compiler cost_model planning kernel eager
    measure tuning llm baselines report session api linalg integrations torch pyg distributed cli __main__
""".split()  # noqa: SIM905
"""Each may import only those before it. The package's own `__init__` names them all, lazily."""

UPWARDS = {
    ("sdtvm/kernel/as_matrix.py", "integrations"),
    ("sdtvm/runtime/sparse_matrix.py", "eager"),
    ("sdtvm/parallel/kernel.py", "codegen"),
}
"""`as_linear_operator` imports the solvers' operator when called, a SparseMatrix its products, and a step the
back ends to compile."""

FILES = [
    path.relative_to(ROOT)
    for folder in ("sdtvm", "schedules")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if path != ROOT / "sdtvm" / "__init__.py"
]


def imported(source):
    """The dotted names of all imports, those inside functions too, and of what `sdtvm.name` loads."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "sdtvm":
            yield from [] if node.attr == "__version__" else [f"sdtvm.{node.attr}"]


def layer_of(path):
    return "schedules" if path.parts[0] == "schedules" else path.parts[1].removesuffix(".py")


def names_in(layer):
    return {name for path in FILES if layer_of(path) == layer for name in imported((ROOT / path).read_text())}


def layers_of(names):
    """A public name belongs to the layer that defines it."""
    for package, first, *_ in (f"{name}.".split(".") for name in names):
        if package == "schedules":
            yield package
        elif package == "sdtvm" and first:
            yield first if first in LAYERS else getattr(sdtvm, first).__module__.split(".")[1]


def test_no_layer_imports_a_later_one():
    upwards = {
        (str(path), layer)
        for path in FILES
        for layer in layers_of(imported((ROOT / path).read_text()))
        if LAYERS.index(layer) > LAYERS.index(layer_of(path))
    }
    assert upwards == UPWARDS


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("import sdtvm\nsdtvm.build()", "api"),
        ("from sdtvm import Session", "session"),
        ("from schedules import lanes", "schedules"),
        ("def late():\n    import sdtvm.llm.client", "llm"),
    ],
)
def test_no_spelling_of_an_import_is_missed(source, layer):
    assert list(layers_of(imported(source))) == [layer]


@pytest.mark.parametrize("layer", ["matrix", "runtime", "programs", "export"])
def test_what_needs_no_compiler_imports_none(layer):
    """Nor through an earlier layer, such as `ir`."""
    names = names_in(layer)
    assert "numpy" in names
    for earlier in reversed(LAYERS[: LAYERS.index(layer)]):
        names |= names_in(earlier) if earlier in layers_of(names) else set()
    assert not [name for name in names if name.partition(".")[0] in ("tvm", "tvm_ffi", "xgboost")]


def test_planning_and_packing_import_no_compiler():
    """They name TVM only in annotations, and inside the functions that lower."""
    text = (
        "import json, sys, sdtvm.compiler.binaries, sdtvm.planning.explain, sdtvm.strategy\n"
        "assert sdtvm.strategy.strategies()\n"
        "print(json.dumps(sorted({'tvm', 'tvm_ffi', 'xgboost'} & set(sys.modules))))"
    )
    assert printed(text) == []


def test_the_fingerprint_covers_what_the_compiler_imports():
    """But for plumbing, the form of an export, the models' training matrices, and a SparseMatrix's `@`."""
    covered = set(fingerprint._LAYERS)
    used = {other for layer in covered for other in layers_of(names_in(layer))}
    assert used - covered == {"errors", "imports", "storage", "export", "testing", "eager"}


def test_the_built_in_strategies_use_only_what_a_users_may():
    own = {name for name in names_in("schedules") if name.startswith("sdtvm")}
    assert own
    assert own <= {f"sdtvm.strategy.{name}" for name in sdtvm.strategy.__all__}
