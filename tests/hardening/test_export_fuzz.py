"""Exports whose checksum is right and whose manifest is wrong. Plain damage is the container's test."""

import json
import platform
import subprocess

import pytest

import sdtvm
from sdtvm.export import container
from sdtvm.export.files import read_export
from sdtvm.testing.awkward import even
from tests.stored.samples import archived
from tests.support.effort import effort
from tests.support.processes import python


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the samples hold x86-64 code")
@pytest.mark.parametrize("is_converted", [False, True])
def test_a_changed_manifest_loads_or_is_refused(tmp_path, is_converted):
    for name in (name for name in archived() if name.startswith("format_1/")):
        (path := tmp_path / name.removeprefix("format_1/")).write_bytes(archived()[name])
        if is_converted:
            container.write(path, read_export(path))
    arguments = "tests.hardening.export_fuzzer", effort(150, 10_000), *sorted(tmp_path.iterdir())
    with python("-X", "faulthandler", "-m", *arguments, stdout=subprocess.PIPE) as fuzzer:
        report = fuzzer.communicate()[0]
    assert fuzzer.returncode == 0
    print(report)
    assert set(json.loads(report)) == {"loaded", "called", "refused"}


@pytest.mark.parametrize("op", ["spmv", "spgemm"])
def test_more_values_than_places_are_refused(tmp_path, op):
    """They would be written past the end of their memory."""
    sdtvm.build(op, even()[:97], target="llvm").export(path := tmp_path / "kernel.sdtvm")
    manifest = container.read(path).manifest
    holder, name = manifest["sides"][0]["values"], "a_values" if op == "spgemm" else "values"
    holder[name] = holder[name].repeat(2)
    container.write(path, manifest)
    with pytest.raises(sdtvm.InputError, match=r"is damaged.*bytes of values"):
        sdtvm.load(path)
