import subprocess
import sys
from pathlib import Path

import pytest
import scipy.io

from examples import demo
from sdtvm.testing.awkward import even


def run(*arguments):
    command = [sys.executable, "-m", "examples.demo", "--max-trials", "2", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


@pytest.mark.slow
def test_it_tunes_a_named_file(tmp_path):
    path = tmp_path / "my [red]graph.mtx"
    scipy.io.mmwrite(path, even())
    done = run(str(path))
    assert done.returncode == 0, done.stderr
    assert str(path) in done.stdout
    labels = [line.split()[0] for line in done.stdout.splitlines()]
    assert labels == ["matrix", "task", "plan", "trials", "check", "speed-up"]


def test_on_a_real_gpu_it_faces_cusparse(gpu, capsys):
    demo.main(max_trials=2)
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert "on cuda" in lines["task"]
    assert lines["trials"] == "2, of which 0 failed"
    assert "for the best baseline, cuSPARSE" in lines["speed-up"]


@pytest.mark.slow
def test_a_missing_file_gives_one_line():
    done = run("absent.mtx")
    assert done.returncode == 1
    assert "absent.mtx" in done.stderr
    assert len(done.stderr.splitlines()) == 1
