"""Loads exports whose manifests were changed and sealed again. A program of its own, since it may crash.

Arguments: the number of mutants of each export, then the exports. It prints the counts of the outcomes.
"""

import json
import random
import struct
import sys
import zlib
from collections import Counter
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np

import sdtvm
from sdtvm.export import container, needs
from sdtvm.export.files import read_export
from tests.support.emulator import ModelGpu
from tests.support.fuzzing import DELETED, NUMBERS, OTHERS, TOO_DEEP, spliced, trails, with_part

OPTIONAL = {"value_map", "row_order", "row_lengths", "order", "runs", "product_map"}


def opened(content):
    """The manifest, less the sources that are most of its text, and the arrays."""
    end = 32 + int.from_bytes(content[16:24], "little")
    manifest = json.loads(content[32:end])
    for side in manifest.get("sides", [manifest]):
        for header in side["code"].values():
            header["source"] = ""
    return manifest, content[end + -end % 64 :]


def sealed(text, arrays, version):
    body = text + bytes(-(32 + len(text)) % 64) + arrays
    checked = struct.pack("<QQ", len(text), 32 + len(body)) + body
    return b"sdtvm\r\n\x1a" + struct.pack("<II", version, zlib.crc32(checked)) + checked


def result_of(kernel, sound):
    """Of a call that suits the sound manifest."""
    if sound["kind"] == "spgemm":
        return kernel().to_scipy().toarray()
    program = sound["sides"][0]["program"]
    U, X = (np.ones((count, program["tuned_width"]), program["dtype"]) for count in program["shape"])
    if sound["kind"] == "sddmm":
        return kernel(U, X)
    first, *others = program["entries"]["run"]["signature"]["parameters"]
    X = X if len(first["shapes"][-1]) == 2 else X[:, 0]
    return kernel(X, **{own["name"]: X[0] for own in others if own["role"] == "broadcast"})


def mutants(sound, count, rng):
    """Each text, and whether it is safe to call: a number or a name that lies is as bad as code that does."""
    text, found = json.dumps(sound).encode(), list(trails(sound))
    yield from ((nonsense, False) for nonsense in (b"", b"null", b"[]", TOO_DEEP))
    for _ in range(count):
        if rng.random() < 0.1:
            yield spliced(text, rng), False
            continue
        trail, part = rng.choice(found), rng.choice(NUMBERS + OTHERS)
        is_mistyped = type(part) is not type(reduce(getitem, trail, sound))
        may_be_absent = isinstance(trail[-1], int) or trail[-1] in OPTIONAL
        is_lie = may_be_absent and (part is None or part is DELETED)
        if (
            "program" in trail
        ):  # a number or a name is an expression too, and most names are the program's own
            is_lie = type(part) in (int, str) or part is None or part is DELETED
        yield json.dumps(with_part(sound, trail, part)).encode(), is_mistyped and not is_lie


def main(count, *paths):
    needs.open_gpu = lambda _: ModelGpu()
    outcomes = Counter()
    for path in map(Path, paths):
        (sound, arrays), rng = opened(path.read_bytes()), random.Random(path.name)
        version, current = container.read(path).format, read_export(path)
        is_cpu = path.name.startswith("cpu")
        expected = result_of(sdtvm.load(path), current) if is_cpu else None
        for text, is_safe in mutants(sound, int(count), rng):
            path.write_bytes(sealed(text, arrays, version))  # so it is there to see after a crash
            try:
                kernel = sdtvm.load(path)
                outcomes["loaded"] += bool(repr(kernel))
                if is_cpu and is_safe:
                    assert np.array_equal(result_of(kernel, current), expected), path
                    outcomes["called"] += 1
            except sdtvm.Error:
                outcomes["refused"] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
