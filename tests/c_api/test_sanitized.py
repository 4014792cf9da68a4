"""A C program under ASan, LSan and UBSan: good files, bad arguments, and damaged files."""

import json
import os
import re
import struct
import subprocess
import zlib
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

import sdtvm
from sdtvm.export import container
from sdtvm.runtime.expression import names_in
from sdtvm.testing.awkward import mixed, shuffled
from sdtvm.testing.awkward_pairs import square
from tests.c_api.binding import Status
from tests.c_api.building import build, once
from tests.support.plans import three_parts
from tests.support.product_plans import small_plan
from tests.support.tensor_plans import SM_90

pytestmark = pytest.mark.slow

KINDS = ("spmm", "sddmm", "spgemm")
DELETED = object()
# The library reads none of these, or does without them.
UNREAD = re.compile(
    r"\$array|\.ptx|is_linear|is_workspace|\.plan\.|code\.\w+\.(kind|source|log|starts_early)|entry_orders|\.dtype\.\d"
    r"|needs\.(features|shared_bytes)"
)


@pytest.fixture(scope="session")
def sanitized(builds):
    return once(builds / "c_sanitized", lambda folder: build(Path(__file__).parent, folder))


@pytest.fixture
def ask(sanitized, tmp_path):
    """Has the program "load" or "call" a file with this content. Its GPU is fake, and runs nothing."""
    options = {
        "ASAN_OPTIONS": "detect_leaks=1:allocator_may_return_null=1",
        "LD_LIBRARY_PATH": str(sanitized),
    }
    path, pipes = tmp_path / "asked.sdtvm", dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(sanitized / "exercise", env=os.environ | options, text=True, **pipes) as program:

        def ask(verb, content):
            path.write_bytes(content)
            print(verb, path, file=program.stdin, flush=True)
            status, _, message = program.stdout.readline().partition(" ")
            assert status, "the program ended; its report is in stderr"
            return Status(int(status)), message.strip()

        yield ask
    assert program.returncode == 0, "the sanitizers' report is in stderr"


def exported(kind, target, path):
    if kind == "spgemm":
        plan = small_plan("mixed_bins" if target == "llvm" else "product_map")
        sdtvm.build(kind, shuffled(square()), target=target, plan=plan).export(path)
    elif kind == "sddmm":
        sdtvm.build(kind, shuffled(mixed()), target=target, k=8, plan=three_parts()).export(path)
    else:
        kernel = sdtvm.build(kind, mixed(), target=target, k=8, strategy="merge_path", epilogue="bias")
        kernel.export(path, transpose=True)
    return path.read_bytes()


def opened(content):
    """The manifest as JSON has it, and the arrays."""
    end = 32 + int.from_bytes(content[16:24], "little")
    return json.loads(content[32:end]), content[end + -end % 64 :]


def first_side(content):
    """As `opened`, but without the transpose and what the library never reads, which only slow a test."""
    manifest, arrays = opened(content)
    del manifest["sides"][1:]
    (side,) = manifest["sides"]
    side["program"]["entries"].pop("run_with_values", None)
    for header in side["code"].values():
        header.update(source="", log="")
    return manifest, arrays


def sealed(text, arrays=b"", text_bytes=None):
    """A file with a valid checksum."""
    body = text + bytes(-(32 + len(text)) % 64) + arrays
    checked = struct.pack("<QQ", text_bytes or len(text), 32 + len(body)) + body
    return b"sdtvm\r\n\x1a" + struct.pack("<II", container.FORMAT, zlib.crc32(checked)) + checked


def fields(value, trail=()):
    """The way to each field. Where there are many alike, only the first is entered."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if trail[-1:] in {
        ("code",),
        ("images",),
        ("ptx",),
        ("parameters",),
        ("features",),
        ("dtype",),
        ("sides",),
        ("launches",),
    }:
        keys = keys[:1]
    if trail[-1:] == ("buffers",):
        keys = {value[name]["kind"]: name for name in reversed(keys)}.values()
    for key in keys:
        yield (*trail, key)
        yield from fields(value[key], (*trail, key))


def untaken(side):
    """The ways to the arguments and buffers that no binary takes."""
    program, taken = side["program"], set()
    given = {(table, name) for table in ("arguments", "buffers") for name in program[table]}
    for entry, stored in program["entries"].items():
        for number, launch in enumerate(stored["launches"]):
            own, values = ("entries", entry, "launches", number), program["arguments"] | launch["arguments"]
            given |= {(*own, "arguments", name) for name in launch["arguments"]}
            for name, _ in side["code"][launch["binary"]]["parameters"][len(launch["passes"]) :]:
                taken.add((*own, "arguments", name) if name in launch["arguments"] else ("arguments", name))
                taken |= {("buffers", buffer) for buffer in names_in(values.get(name, name))}
    return {("sides", 0, "program", *trail) for trail in given - taken}


def changed(manifest, trail, value):
    manifest = deepcopy(manifest)
    holder = reduce(getitem, trail[:-1], manifest)
    if value is DELETED:
        del holder[trail[-1]]
    else:
        holder[trail[-1]] = value
    return json.dumps(manifest).encode()


@pytest.mark.parametrize("target", ["llvm", SM_90])
@pytest.mark.parametrize("kind", KINDS)
def test_good_and_bad_calls(ask, path, kind, target):
    assert ask("call", exported(kind, target, path)) == (Status.OK, "")


def test_files_that_are_cut_short_or_altered(ask, path):
    good, rng = exported("spgemm", "llvm", path), np.random.default_rng(0)
    for place in (*range(40), *rng.integers(0, len(good), 100), len(good) - 1):
        altered = bytearray(good)
        altered[place] ^= 1 << rng.integers(8)
        assert ask("load", good[:place])[0] == ask("load", altered)[0] == Status.FILE


def test_manifests_that_are_no_manifests(ask):
    texts = [
        b"",
        b"null",
        b"[]",
        b"{}",
        b"3",
        b'{"kind": "row_wise"',
        b'{"kind": "\xff"}',
        b"1e999",
        bytes(99),
    ]
    texts += [b"[" * 10**6, b'{"kind": "spgemm", "sides": ' + b"[" * 10**5 + b"]" * 10**5 + b"}"]
    for text in texts:
        status, message = ask("load", sealed(text))
        assert (status, "is damaged: its manifest is malformed" in message) == (Status.FILE, True)
    for text_bytes in (99, 2**64 - 1):
        assert "its manifest is longer than the file" in ask("load", sealed(b"{}", text_bytes=text_bytes))[1]


@pytest.mark.parametrize(("kind", "target"), [("spmm", "llvm"), ("spgemm", SM_90)])
def test_each_field_missing_mistyped_or_out_of_range(ask, path, kind, target):
    manifest, arrays = first_side(exported(kind, target, path))
    assert ask("load", sealed(json.dumps(manifest).encode(), arrays))[0] == Status.OK
    spare = untaken(manifest["sides"][0])
    for trail in fields(manifest):
        name, old = ".".join(map(str, ("", *trail))), reduce(getitem, trail, manifest)
        values = [DELETED, 0.5] + [2**63, -(2**63) - 1] * (type(old) is int)
        values += [len(arrays) + 1, -1] * (trail[-1] in ("offset", "bytes"))
        is_unread = UNREAD.search(name) or any(trail[: len(own)] == own for own in spare)
        is_optional = isinstance(trail[-1], int) or old is None or ("arguments" in trail and old == trail[-1])
        is_optional |= trail[-2:] == ("entries", "transpose_4")
        for value in values:
            status, message = ask("load", sealed(changed(manifest, trail, value), arrays))
            may_load = is_unread or (value is DELETED and is_optional)
            assert status == Status.FILE or (may_load and status == Status.OK), (name, value, message)


def test_programs_that_make_no_sense(ask, path):
    def nested(depth):
        return reduce(lambda inner, _: ["+", inner, 0], range(depth), 1)

    def doubled(leaf, depth):
        return reduce(lambda inner, _: ["+", inner, inner], range(depth), leaf)

    run, count = ("program", "entries", "run"), ("program", "entries", "count")
    launch, signature = (*run, "launches", 0), (*run, "signature")
    X, out = (*signature, "parameters", 0), (*signature, "parameters", 1)
    operand = {"name": "bias", "role": "broadcast", "shapes": [], "advice": ""}
    flaws = {
        "spmm": [
            ((*launch, "when"), "width", "when names width, which has no value"),
            ((*launch, "when"), "lent_values", "when names lent_values, which has no value"),
            ((*launch, "when"), ["-", 1, 1], "is not an operator"),
            ((*launch, "when"), ["+", 1], "is not an operator and two operands"),
            ((*launch, "when"), ["%", "k", ["*", 0, 5]], "divides by 0"),
            ((*launch, "when"), ["ceil_div", -(2**63), -1], "divides by -1"),
            ((*launch, "when"), nested(100), "nests too deeply"),
            ((*launch, "grid", 0), ["*", 2**62, 4], "grid[0] is not from 0 to 2147483647"),
            ((*launch, "shared_bytes"), -1, "shared_bytes is not from 0"),
            ((*launch, "passes", 0), 7, "passes[0] is not an integer from 0 to 6"),
            ((*launch, "passes"), [0] * 600, "passes more than its binary takes"),
            ((*launch, "binary"), "absent", "code lacks absent"),
            ((*launch, "arguments", "threads"), doubled("lent_values", 10), "names too many buffers"),
            ((*run, "aligned"), [7], "aligned[0] is not an integer from 0 to 6"),
            ((*run, "alignment"), 0, "alignment is not an integer from 1"),
            ((*signature, "sizes"), list("abcdefghk"), "has more than 8 sizes"),
            ((*signature, "sizes"), [], "names k, which is not a size"),
            ((*signature, "parameters"), [operand] * 200, "has more than 512 arguments"),
            ((*signature, "parameters", 4, "role"), "scalar", "takes bias, which no call gives"),
            ((*X, "role"), "scalar", "does not take X as it should"),
            ((*X, "shapes"), [], "an input without a shape"),
            ((*X, "shapes"), [[1], [1, 1]], "has too few shapes for out"),
            ((*out, "shapes"), [[1] * 9], "has more than 8 axes"),
            (("program", "buffers", "values", "kind"), "ring", "is not a kind of buffer"),
            (("program", "buffers", "values", "nbytes"), 4, "does not hold 4 bytes"),
            (("code", "gather", "parameters"), [["count", "q"]] * 600, "has more than 512 parameters"),
            (("code", "gather", "parameters", 1, 0), "absent", "takes absent, which has no value"),
        ],
        "spgemm": [
            ((*count, "returns"), None, "returns nothing"),
            ((*count, "returns"), "rooms", "is not a count that a launch takes"),
            ((*count, "launches"), [], "is not a count that a launch takes"),
            (("program", "buffers", "rooms", "nbytes"), "rooms", "nbytes names rooms, which has no value"),
        ],
    }
    for kind, own in flaws.items():
        manifest, arrays = first_side(exported(kind, "llvm", path))
        for trail, value, sign in own:
            status, message = ask("load", sealed(changed(manifest, ("sides", 0, *trail), value), arrays))
            assert (status, sign in message) == (Status.FILE, True), (trail, message)


def test_code_that_is_cut_short(ask, path):
    manifest, arrays = opened(exported("spgemm", "llvm", path))
    image = manifest["sides"][0]["images"]["scan"]
    for length in (0, 3, 64, 5000, image["bytes"] - 1):
        text = changed(manifest, ("sides", 0, "images", "scan"), image | {"bytes": length, "shape": [length]})
        assert "manifest.sides[0].images.scan is not whole code" in ask("load", sealed(text, arrays))[1]
