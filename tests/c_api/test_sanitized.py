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
from sdtvm.testing.awkward import mixed, shuffled
from sdtvm.testing.awkward_pairs import square
from tests.c_api.binding import Status
from tests.c_api.building import build, once
from tests.support.plans import three_parts
from tests.support.product_plans import small_plan
from tests.support.tensor_plans import SM_90

KINDS = ("spmm", "sddmm", "spgemm")
DELETED = object()
# The library reads none of these, or does without them.
UNREAD = re.compile(
    r"\$array|\.ptx|linear|\.plan\.(?!schedule$|schedule\.(vector|column_lanes|repeats))|code\.\w+\.(kind|source|log)"
    r"|pattern\.(shape|order)|is_mapped|\.dtype\.\d|needs\.(features|shared_bytes)|row_(order|lengths)$|entry_order"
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


def sealed(text, arrays=b"", text_bytes=None):
    """A file with a valid checksum."""
    body = text + bytes(-(32 + len(text)) % 64) + arrays
    checked = struct.pack("<QQ", text_bytes or len(text), 32 + len(body)) + body
    return b"sdtvm\r\n\x1a" + struct.pack("<II", 1, zlib.crc32(checked)) + checked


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
    }:
        keys = keys[:1]
    for key in keys:
        yield (*trail, key)
        yield from fields(value[key], (*trail, key))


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
    texts += [b"[" * 10**6, b'{"kind": "spgemm", "plan": ' + b"[" * 10**5 + b"]" * 10**5 + b"}"]
    for text in texts:
        status, message = ask("load", sealed(text))
        assert (status, "is damaged: its manifest is malformed" in message) == (Status.FILE, True)
    for text_bytes in (99, 2**64 - 1):
        assert "its manifest is longer than the file" in ask("load", sealed(b"{}", text_bytes=text_bytes))[1]


@pytest.mark.parametrize(("kind", "target"), [("spmm", "llvm"), ("spgemm", SM_90)])
def test_each_field_missing_mistyped_or_out_of_range(ask, path, kind, target):
    manifest, arrays = opened(exported(kind, target, path))
    for side in manifest.get("sides", [manifest]):
        for header in side["code"].values():
            header["source"] = ""  # it is most of the text, and only slows the test
    if "sides" in manifest:
        del manifest["sides"][1:]
    assert ask("load", sealed(json.dumps(manifest).encode(), arrays))[0] == Status.OK
    for trail in fields(manifest):
        name, old = ".".join(map(str, ("", *trail))), reduce(getitem, trail, manifest)
        values = [DELETED, 0.5] + [2**63, -(2**63) - 1] * (type(old) is int)
        values += [len(arrays) + 1, -1] * (trail[-1] in ("offset", "bytes"))
        for value in values:
            status, message = ask("load", sealed(changed(manifest, trail, value), arrays))
            is_unread = UNREAD.search(name) or (kind == "spgemm" and name.startswith(".plan."))
            may_load = is_unread or (value is DELETED and isinstance(trail[-1], int))
            assert status == Status.FILE or (may_load and status == Status.OK), (name, value, message)


def test_code_that_is_cut_short(ask, path):
    manifest, arrays = opened(exported("spgemm", "llvm", path))
    image = manifest["images"]["scan"]
    for length in (0, 3, 64, 5000, image["bytes"] - 1):
        text = changed(manifest, ("images", "scan"), image | {"bytes": length, "shape": [length]})
        assert "manifest.images.scan is not whole code" in ask("load", sealed(text, arrays))[1]
