import re

import psutil

from benchmarks.threads import threads


def test_each_implementation_is_timed_idle_and_busy_and_the_spinners_end():
    children = set(psutil.Process().children())
    figures = dict(threads([5000], seconds=0.01))
    assert [what.rpartition(" ")[2] for what in figures] == ["idle", "busy"]
    for figure in figures.values():
        assert re.fullmatch(r"all threads [\d,]+ us, one thread [\d,]+ us, SciPy [\d,]+ us", figure)
    assert set(psutil.Process().children()) <= children
