"""The files that commands read and write."""

import re
import shlex

import numpy as np
import pytest
import typer

import sdtvm
from sdtvm.cli import app
from sdtvm.cli.remedies import with_options
from sdtvm.errors.remedies import message_of
from tests.support.command import as_json, invoke, run
from tests.support.files import BANNER, SPARSE, mat, npz, tar

ON_CPU = ("-k", 1, "--target", "llvm")
MARKET = BANNER + "1 1 1\n1 1 {}\n"


def test_every_command_that_reads_a_matrix_can_choose_its_part():
    options = [
        {option.name for option in own.params} for own in typer.main.get_command(app).commands.values()
    ]
    assert [{"columns", "variable"} <= names for names in options if "dtype" in names] == [True] * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "entries"),
    [
        ("a.csv", b"the buyer,b,c\n0,1,5\n", 1),
        ("a.txt", b"0 1 1100000000\n1 2 1100000060\n", 2),
        ("a.mat", mat(network=SPARSE, group=SPARSE[:2]), 4),
        ("a.npz", npz(coords=[[0], [0]], data=np.float16([1]), shape=(1, 1)), 1),
    ],
    ids=["headings", "times", "variable", "half"],
)
def test_a_remedy_works_as_it_is_printed(tmp_path, name, content, entries):
    (file := tmp_path / name).write_bytes(content)
    refusal = run("inspect", file, *ON_CPU)
    remedy = re.search(r"pass (--\w+ ('.*?'|[\w,]*\w))", refusal.stderr)[1]
    assert as_json("inspect", file, *ON_CPU, *shlex.split(remedy))["entries"] == entries


def test_a_complex_file_stays_complex(tmp_path):
    (file := tmp_path / "a.mtx").write_text(BANNER.replace("real", "complex") + "1 1 1\n1 1 2 3\n")
    assert as_json("inspect", file, *ON_CPU)["dtype"] == "complex64"
    assert (
        "imaginary parts; pass --dtype complex128"
        in run("inspect", file, *ON_CPU, "--dtype", "float16").stderr
    )


def test_a_users_text_that_looks_like_an_argument_stays(tmp_path):
    (file := tmp_path / 'dtype="float64".csv').write_text("overwrite=True,b,c\n0,1,5\n")
    shown = run("inspect", file, *ON_CPU).stderr
    assert shown.startswith(f"error: cannot read {file}: line 1 is 'overwrite=True,b,c': ")
    assert shown.endswith("pass --columns 0,1,2\n")


@pytest.mark.parametrize(
    ("content", "options", "remedy"),
    [
        (MARKET.format(1), ("--columns", "0,1"), "leave out --columns"),
        (MARKET.format(1), ("--columns", "0"), "pass --columns 0,1,2"),
        (MARKET.format(1), ("--target", "llvm -mcpu=none"), "pass --target llvm for"),
        (MARKET.format(1), ("--op", "spgemm", "--dtype", "float16"), "pass --dtype float32"),
        ("0 0 16777217\n", (), "--dtype float64, or to allow rounding build with --dtype float32"),
        ("0 0 1000000000000\n", ("--op", "spgemm", "--columns", "0,1,2"), "build with --dtype float64"),
        ("0 1 5 7\n", (), "pass --columns 0,1,2"),
        ("source,target,cost\n0,1,5\n", ("--columns", "a,b"), "pass --columns source,target,cost"),
        ("0 1 {'fare': 2}\n", (), "pass --columns 0,1,fare, and for weights of 1, pass --columns 0,1"),
    ],
)
def test_remedies_name_options(tmp_path, content, options, remedy):
    (file := tmp_path / "a.txt").write_text(content)
    with pytest.raises(sdtvm.InputError) as caught:
        invoke("inspect", file, "--target", "llvm", *options)
    assert remedy in with_options(message_of(caught.value))


def test_a_heading_with_a_comma_is_quoted(tmp_path):
    (file := tmp_path / "a.csv").write_text('x,"a, b",c\n0,1,7\n')
    assert as_json("inspect", file, *ON_CPU, "--columns", '0, "a, b"')["shape"] == [2, 2]


@pytest.mark.parametrize("text", [MARKET.replace("real", "integer"), "0 0 {}\n"], ids=["market", "edges"])
def test_integers_are_rounded_only_if_a_dtype_is_given(tmp_path, text):
    (file := tmp_path / "a.txt").write_text(text.format(7))
    assert as_json("inspect", file, *ON_CPU)["dtype"] == "float32"
    file.write_text(text.format(2**24 + 1))
    with pytest.raises(sdtvm.InputError, match='dtype="float64"'):
        invoke("export", file, tmp_path / "f", *ON_CPU)
    for dtype, expected in [("float64", 2**24 + 1), ("float32", 2**24)]:
        invoke("export", file, tmp_path / "f", *ON_CPU, "--dtype", dtype)
        assert sdtvm.load(tmp_path / "f")(np.ones(1, dtype)).tolist() == [expected]


def test_real_numbers_are_float32_by_default(tmp_path):
    (file := tmp_path / "a.mtx").write_text(MARKET.format(2**24 + 1))
    assert as_json("inspect", file, *ON_CPU)["dtype"] == "float32"


@pytest.mark.parametrize("command", ["export", "report"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.tgz", tar({"b/b.mtx": MARKET.format(1)})),
        ("b.dat", MARKET.format(1).encode()),
        ("b.html", b"<!DOCTYPE html><title>mine</title>"),
        ("b.sdtvm", b"notes"),
    ],
    ids=["archive", "market", "page", "notes"],
)
def test_a_file_of_another_kind_stays_and_is_refused_before_any_reading(tmp_path, command, name, content):
    (out := tmp_path / name).write_bytes(content)
    with pytest.raises(sdtvm.InputError, match="exists and is not an sdtvm"):
        invoke(command, tmp_path / "missing.mtx", out)
    assert out.read_bytes() == content


@pytest.mark.slow
def test_what_is_empty_or_of_its_own_kind_is_replaced_and_the_rest_if_asked(file, tmp_path):
    (out := tmp_path / "out.mtx").touch()
    export = ("export", file, out, *ON_CPU)
    report = ("report", file, out, *ON_CPU, "--no-bench", "--max-trials", 1, "--work-dir", tmp_path / "run")
    invoke(*export)
    for command, start in [(report, b"<!DOCTYPE"), (export, b"sdtvm")]:
        with pytest.raises(sdtvm.InputError, match="overwrite=True") as caught:
            invoke(*command)
        assert with_options(message_of(caught.value)).endswith("pass --overwrite")
        invoke(*command, "--overwrite")
        invoke(*command)
        assert out.read_bytes().startswith(start)


@pytest.mark.parametrize("command", ["export", "report"])
def test_even_overwrite_spares_the_input_and_the_session(file, tmp_path, command):
    before, folder = file.read_bytes(), tmp_path / "run"
    (link := tmp_path / "link").symlink_to(file)
    for out in (file, link):
        with pytest.raises(sdtvm.InputError, match="would replace the input"):
            invoke(command, file, out, "--overwrite")
    for name in ("", "trials.jsonl", "session.json", "strategies/a.py"):
        with pytest.raises(sdtvm.InputError, match="work folder"):
            invoke(command, file, folder / name, "--overwrite", "--work-dir", folder)
    assert (file.read_bytes(), folder.exists()) == (before, False)
