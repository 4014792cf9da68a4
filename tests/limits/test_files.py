"""Files that claim or expand to too much, read by a process with little memory, disk and time."""

import bz2
import gzip
import io
import json
import re
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import scipy.io
import scipy.sparse as sp

from tests.support.files import npz
from tests.support.processes import script

READER = """
import json, resource, time
from pathlib import Path
import psutil, sdtvm

sdtvm.read_matrix(sys.argv[2])  # so that every module is loaded, and every thread started
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (512 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (128 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)
for path in sorted(Path(sys.argv[1]).iterdir()):
    started = time.process_time()
    try:
        outcome = repr(sdtvm.read_matrix(path))
    except sdtvm.InputError as error:
        outcome = str(error)
    print(json.dumps([path.name, outcome, time.process_time() - started]), flush=True)
"""
BANNER = b"%%MatrixMarket matrix coordinate real general\n"
HUGE, ALLOWED = 10**12, 2 * 10**9
PIECE, PIECES = b"\n" * (10 << 20), 1000
INDICES, EXPANSION = "32-bit indices", "expand to"


def boeing(entries):
    counts = "".join(f"{count:14}" for count in (3, 1, 1, 1))
    sizes = "".join(f"{count:14}" for count in (2, 2, entries, 0))
    formats = "(3I13)".ljust(16) * 2 + "(3E20.12)"
    return f"title\n{counts}\nRUA{'':11}{sizes}\n{formats}\n{1:13}{2:13}{entries + 1:13}\n{1:13}\n".encode()


def deflated_for_ever(header=b""):
    """A stream of 10 GB. After a full flush a piece stands by itself, so it is compressed only once."""
    packer = zlib.compressobj(wbits=-15)
    return header + (packer.compress(PIECE) + packer.flush(zlib.Z_FULL_FLUSH)) * PIECES


def endless_npz():
    """Its directory understates the size of the member."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (10**8,)})
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as bundle:
        start = zlib.compressobj(wbits=-15)
        bundle.writestr(
            "shape.npy",
            deflated_for_ever(start.compress(header.getvalue()) + start.flush(zlib.Z_FULL_FLUSH)),
        )
        member = bundle.getinfo("shape.npy")
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, 1000
    return stream.getvalue()


def endless_mat():
    scipy.io.savemat(stream := io.BytesIO(), {"A": sp.eye_array(2)})
    deflated = deflated_for_ever(b"\x78\x9c")
    return stream.getvalue() + struct.pack("<II", 15, len(deflated)) + deflated


def hostile_files():
    """Each file's content, and words of its refusal."""
    (member := tarfile.TarInfo("a/a.mtx")).size = HUGE
    blank_lines = gzip.compress(PIECE) * PIECES
    return {
        "entries.mtx": (BANNER + b"9 9 %d\n1 1 1\n" % HUGE, INDICES),
        "rows.mtx": (BANNER + b"%d 9 1\n1 1 1\n" % HUGE, INDICES),
        "array.mtx": (BANNER.replace(b"coordinate", b"array") + b"1000000 1000000\n1\n", INDICES),
        "entries.rb": (boeing(HUGE), INDICES),
        "entries.smtx": (b"1, 1, %d\n0 1\n0\n" % HUGE, INDICES),
        "node.txt": (b"0 %d\n" % HUGE, "1000000000000"),
        "rows.npz": (npz(format="coo", shape=[HUGE, 1], row=[0], col=[0], data=[1.0]), INDICES),
        # These claim no more than is allowed, and so must be found out without believing them.
        "allowed.mtx": (BANNER + b"9 9 %d\n1 1 1\n" % ALLOWED, "2000000000"),
        "allowed_array.mtx": (BANNER.replace(b"coordinate", b"array") + b"40000 40000\n1\n", "1600000000"),
        "allowed.rb": (boeing(ALLOWED), "ends|line"),
        "allowed.smtx": (b"1, 1, %d\n0 1\n0\n" % ALLOWED, "2000000000"),
        "honestly_tall.mtx": (BANNER + b"%d 9 1\n1 1 1\n" % ALLOWED, "more memory than there is"),
        "endless.mtx.gz": (gzip.compress(BANNER) + blank_lines, EXPANSION),
        "endless.mtx.bz2": (bz2.compress(BANNER) + bz2.compress(PIECE) * 10 * PIECES, EXPANSION),
        "endless.tar.gz": (gzip.compress(member.tobuf() + BANNER) + blank_lines, EXPANSION),
        "endless.npz": (endless_npz(), "not a valid"),
        "endless.mat": (endless_mat(), EXPANSION),
    }


def test_each_is_refused_for_its_own_reason(tmp_path):
    files, folder = hostile_files(), tmp_path / "hostile"
    folder.mkdir()
    for name, (content, _) in files.items():
        (folder / name).write_bytes(content)
    (tmp_path / "sound.mtx").write_bytes(BANNER + b"1 1 1\n1 1 1\n")
    with script(READER, folder, tmp_path / "sound.mtx") as reader:
        outcomes = list(map(json.loads, reader.stdout))
        assert reader.wait() == 0
    assert len(outcomes) == len(files)
    for _, outcome, seconds in outcomes:
        print(f"{seconds:.2f} s  {outcome}")
    for name, outcome, _ in outcomes:
        assert re.search(f"cannot read .*{name}: .*({files[name][1]})", outcome)
