"""The memory that Python and NumPy allocate during a step."""

import tracemalloc


def traced(step):
    """The step's result, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return step(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
