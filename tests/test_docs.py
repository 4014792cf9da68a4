"""The manual: its code runs and prints what it shows, its links lead somewhere, and its API is the code's.

A page's steps run in order and share their variables, in a folder that holds only `graph.mtx` and an empty
`matrices/`. With SDTVM_UPDATE_DOCS=1, an output that has changed is written into its page.
Without a GPU, CUDA kernels run on the emulator, and blocks that need CuPy or CUDA tensors are left out.
"""

import inspect
import io
import os
import re
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path

import pytest
import tvm_ffi
import typer
from scipy.io import mmwrite
from typer.testing import CliRunner

import sdtvm
from sdtvm import session
from sdtvm.cli import app
from sdtvm.compiler import lowering as compiler
from sdtvm.llm.conversation import Conversation
from sdtvm.machine import devices as machine
from sdtvm.runtime.binary import Variant
from sdtvm.strategy import loader
from sdtvm.task import make_task
from sdtvm.testing.generate import rmat
from tests.c_api.building import run
from tests.c_api.conftest import builds, prefix  # noqa: F401 (fixtures)
from tests.support.backends import stand_in
from tests.support.chat_server import ChatServer
from tests.support.emulator import EmulatedGpu
from tests.support.manual import PAGES, README, page
from tests.support.processes import ROOT

NOT_RUN = {
    r"\brpc=": "it needs another machine; tests/measure/rpc/ has one on loopback",
    r"^sdtvm serve": "it listens on a fixed port and never ends; tests/measure/rpc/ starts it",
    r"^sdtvm collect": "it measures for an hour; tests/cli/test_commands.py has a short run",
    r"^sdtvm train": "it needs what `collect` wrote, or replaces the shipped weights; as for `collect`",
    r"^sdtvm adopt run/": "only a real model writes a winner; the page on strategies adopts a file",
}
"""Of these steps, only the syntax and the command's options are checked."""

NEEDS_REAL_GPU = re.compile(r"""import cupy|from cupy|\.cuda\(|(\.to\(|device=)"cuda|tune\b.*cuda""")
TIMES_AN_OPPONENT = re.compile(r"sdtvm (bench|report) ")
OPTIONAL_PACKAGES = ("cupy", "cupyx", "openai", "torch", "torch_geometric")
MOST_TRIALS = 2
"""For each task, whatever the page asks for."""


@pytest.fixture(scope="module")
def parts():
    """All sessions share their processes, whose start takes longer than a page's trials."""
    with sdtvm.LocalBuilder(workers=1) as builder, sdtvm.LocalRunner() as runner:
        yield builder, runner


@pytest.fixture
def reader(tmp_path, monkeypatch, parts):
    """A reader's folder and process. The strategies that a page loads are forgotten after it."""
    builder, runner = parts
    monkeypatch.setattr(session, "LocalBuilder", lambda: nullcontext(builder))
    monkeypatch.setattr(session, "LocalRunner", lambda: nullcontext(runner))
    monkeypatch.chdir(tmp_path)
    mmwrite("graph.mtx", rmat(scale=8))
    Path("matrices").mkdir()
    monkeypatch.setattr(loader, "_loaded", dict(loader._library()))


@pytest.fixture
def no_gpu(monkeypatch):
    """The default target is the CPU, and a kernel for a CUDA target runs on the emulator."""

    def open_device(target, ordinal=0):
        return EmulatedGpu() if target.is_gpu else machine.open_device(target, ordinal)

    monkeypatch.setattr("sdtvm.machine.target._installed_gpu", lambda _: None)
    stand_in(monkeypatch, open_device)


@pytest.fixture
def few_trials(monkeypatch):
    def budget(max_trials, timeout, tasks, asked=session._budget):
        return replace(
            whole := asked(max_trials, timeout, tasks), trials=min(whole.trials, MOST_TRIALS * tasks)
        )

    monkeypatch.setattr(session, "_budget", budget)


@pytest.fixture
def model(monkeypatch):
    """A server in place of a paid model. It proposes nothing, and a session ends at its first reply."""
    pytest.importorskip("openai")

    def propose(conversation, deadline, asked=Conversation.propose):
        conversation._history.stop()
        return asked(conversation, deadline)

    monkeypatch.setattr(Conversation, "propose", propose)
    server = ChatServer()
    server.script = ["I have no idea."]
    for name, value in {
        "OPENAI_BASE_URL": server.url,
        "OPENAI_API_KEY": "none",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    yield server
    server.close()


def parse_command(arguments):
    name, *options = arguments
    typer.main.get_command(app).commands[name].make_context(name, options)


def take(step, page, variables):
    """What the step prints."""
    is_run = not any(re.search(pattern, step.text) for pattern in NOT_RUN)
    if step.is_command:
        if not is_run:
            return parse_command(step.arguments)
        result = CliRunner().invoke(app, step.arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{step.text}\n{result.output}"
        return result.stdout
    code = compile("\n" * (step.line - 1) + step.text, page.path, "exec")  # a traceback shows the page's line
    with redirect_stdout(io.StringIO()) as printed:
        if step.file_name:
            Path(step.file_name).write_text(step.text)
        elif is_run:
            exec(code, variables)
    return printed.getvalue()


def follow(page, on_gpu=False):
    """Take the page's steps, and return its variables. The outputs that it shows are those without a GPU."""
    variables, changed = {"__name__": "__main__"}, []
    for step in page.steps:
        if not on_gpu and NEEDS_REAL_GPU.search(step.text):
            continue
        if on_gpu and TIMES_AN_OPPONENT.match(step.text):
            pytest.importorskip("torch")
        try:
            printed = take(step, page, variables)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL_PACKAGES:
                raise
            pytest.skip(f"from line {step.line} on, {page.path.name} needs {error.name}")
        if step.output and not on_gpu and not step.output.matches(printed):
            changed.append((step.output, printed))
    if os.environ.get("SDTVM_UPDATE_DOCS") and changed:
        page.replace_outputs(changed)
    for output, printed in changed:
        assert printed == output.text, (
            f"{page.path.name}:{output.lines.start} is stale; see SDTVM_UPDATE_DOCS"
        )
    return variables


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the model's reply is not valid JSON", "error:the model was not asked")
@pytest.mark.parametrize("place", ["cpu", "real_gpu"])
@pytest.mark.parametrize("page", [page for page in PAGES if page.steps], ids=str)
def test_the_code_runs(page, place, reader, request):
    request.getfixturevalue("gpu" if place == "real_gpu" else "no_gpu")
    asks_a_model = any("llm=" in step.text for step in page.steps)
    server = request.getfixturevalue("model" if asks_a_model else "few_trials")
    follow(page, on_gpu=place == "real_gpu")
    assert not asks_a_model or server.requests


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_each_exemption_is_needed(pattern):
    assert any(re.search(pattern, step.text) for page in PAGES for step in page.steps)


@pytest.mark.parametrize(("target", "result"), [("cuda -arch=sm_90", "on_gpu"), ("llvm", "on_cpu")])
def test_the_passes_shown_are_those_of_a_build(reader, no_gpu, target, result):
    shown = follow(page("compiler"))
    task = make_task("spmm", rmat(scale=4), k=32, target=target)[0]
    plan = shown[f"{result[3:]}_plan"]
    variant = Variant(32, plan.schedule.vector)
    built = compiler.lower(task.prim_func(), loader.find(plan.strategy), plan, task.target, variant)
    assert tvm_ffi.structural_equal(shown[result], built, map_free_vars=True)


@pytest.mark.slow
def test_the_cpp_program_runs(reader, no_gpu, prefix):  # noqa: F811
    follow(guide := page("export"))
    (program,) = (block.content for block in guide.blocks if block.info == "cpp")
    Path("main.cpp").write_text(program)
    library = prefix / "lib"
    run("g++", "main.cpp", f"-I{prefix}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lsdtvm")
    first = sdtvm.read_matrix("graph.mtx")[[0]].sum()
    assert float(run("./a.out").split()[-1]) == pytest.approx(first, abs=1e-4)


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    anchors = {other.path: other.anchors for other in PAGES}
    broken = [
        f"{os.path.relpath(file, ROOT)}#{anchor}"
        for file, anchor in page.links
        if not file.exists() or (anchor and anchor not in anchors.get(file, ()))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert {page.path for page in PAGES[1:]} - {file for file, _ in README.links} == set()


@pytest.mark.parametrize(
    "file", sorted((ROOT / "docs" / "results").glob("*.tsv")), ids=lambda file: file.name
)
def test_a_data_file_is_linked_and_names_its_machine(file):
    setting, header, *rows = file.read_text().splitlines()
    assert file.resolve() in {linked for linked, _ in page("results").links}
    assert re.match(r"# .*\b(gpu|cpu): ", setting)
    assert {row.count("\t") for row in rows} == {header.count("\t")}


MADE_BY_SDTVM = {"AttentionKernel", "Kernel", "SddmmKernel", "SpgemmKernel", "Session", "SparseMatrix"}
MADE_BY_SDTVM |= {"Frame", "Guess", "Pattern", "Scope", "SpgemmTask", "Target", "Task"}
"""No user calls these classes, so the page gives no arguments."""


def spelled(name, value):
    """A name as the page writes it: with its parameters and their defaults, but no annotations."""
    is_own_class = inspect.isclass(value) and value.__module__.startswith("sdtvm")
    if not inspect.isroutine(value) and (
        not is_own_class or name in MADE_BY_SDTVM or issubclass(value, Exception)
    ):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    if is_own_class and not bare:
        return name
    return name + str(inspect.Signature(bare)).replace("'", '"').replace("<factory>", "...")


def members(owner, public):
    """The methods and properties that it does not have from another public class, or from another library."""
    bases = [base for base in owner.__mro__[1:] if base in public or not base.__module__.startswith("sdtvm")]
    for name in dir(owner):
        member = inspect.getattr_static(owner, name)
        is_new = not any(name in dir(base) for base in bases) or name == "forward"
        is_public = not name.startswith("_") or name == "__call__"
        if (
            is_public
            and is_new
            and (inspect.isroutine(member) or isinstance(member, property | cached_property))
        ):
            yield name, None if isinstance(member, cached_property) else getattr(owner, name)


def api_section(module):
    return page("api").path.read_text().partition(f"\n## `{module}`\n")[2].partition("\n## ")[0]


@pytest.mark.parametrize(
    "name", ["sdtvm", "sdtvm.linalg", "sdtvm.torch", "sdtvm.pyg", "sdtvm.distributed", "sdtvm.strategy"]
)
def test_the_api_page_has_every_public_name_and_no_other(name):
    if needed := {"sdtvm.torch": "torch", "sdtvm.distributed": "torch", "sdtvm.pyg": "torch_geometric"}.get(
        name
    ):
        pytest.importorskip(needed)
    module = import_module(name)
    public = {each: getattr(module, each) for each in module.__all__}
    if name != "sdtvm.strategy":  # whose classes' methods are a matter for the page on strategies
        classes = {each: value for each, value in public.items() if inspect.isclass(value)}
        for each, owner in classes.items():
            public |= {f"{each}.{key}": value for key, value in members(owner, classes.values())}
    first_cells = re.findall(r"^\| (`.*?`) \|", api_section(name), re.MULTILINE)
    listed = [entry for cell in first_cells for entry in re.findall(r"`(.*?)`", cell)]
    assert set(listed) == {spelled(each, value) for each, value in public.items()}


def test_the_api_page_has_every_option():
    (sentence,) = re.findall(r"^`\*\*options` are (.*?)\. ", api_section("sdtvm"), re.MULTILINE | re.DOTALL)
    assert set(re.findall(r"`(\w+)`", sentence)) == set(make_task.__kwdefaults__)
