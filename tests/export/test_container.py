"""The file of an export."""

import errno
import os
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import sdtvm
from sdtvm.export import container


@pytest.fixture
def path(tmp_path):
    container.write(path := tmp_path / "file", {"name": "x", "array": np.arange(5)})
    return path


def test_arrays_come_back_with_their_types_and_their_sharing(path):
    table, none = np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), np.zeros(0, np.int32)
    arrays = [table, none, np.zeros(0, np.int32), np.arange(12, dtype=np.int16).reshape(3, 4).T, table]
    container.write(path, {"arrays": arrays, "count": np.int64(3)})
    read = container.read(path).manifest
    for got, given in zip(read["arrays"], arrays, strict=True):
        assert got.dtype == given.dtype
        assert np.array_equal(got, given)
    assert len(set(map(id, read["arrays"]))) == 4
    assert read["count"] == 3


def test_every_cut_and_every_changed_bit_is_refused(path):
    whole = path.read_bytes()
    flips = (
        whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :]
        for place in range(len(whole))
        for bit in range(8)
    )
    for content in [*flips, *(whole[:end] for end in range(len(whole))), whole + b"\0"]:
        path.write_bytes(content)
        with pytest.raises(sdtvm.InputError, match=r"is damaged|not an sdtvm export|upgrade sdtvm"):
            container.read(path)


def test_a_newer_format_is_named(path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(container, "FORMAT", 3)
        container.write(path, {})
    with pytest.raises(sdtvm.InputError, match="has format 3, and this sdtvm reads up to 2"):
        container.read(path)


def test_a_file_that_cannot_be_read_or_written_is_named(path):
    with pytest.raises(sdtvm.InputError, match=r"cannot read the export .*missing: No such file"):
        container.read(path.with_name("missing"))
    with pytest.raises(sdtvm.InputError, match=r"cannot write the export .*: File exists"):
        container.write(path / "below a file", {})


def test_only_an_ordinary_file_is_read_or_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(tmp_path)
    for name, call in product(["pipe", "link"], [container.read, lambda path: container.write(path, {})]):
        with pytest.raises(sdtvm.InputError, match="is a folder, a pipe or a device"):
            call(tmp_path / name)


def test_a_link_stays_a_link_and_a_private_file_private(path):
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    container.write(link, {"name": "y"})
    assert (link.is_symlink(), container.read(path).manifest, path.stat().st_mode & 0o777) == (
        True,
        {"name": "y"},
        0o600,
    )


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(sdtvm.InputError, match="No space left"):
        container.write(path, {"name": "y"})
    assert container.read(path).manifest["name"] == "x"
    assert list(path.parent.iterdir()) == [path]
