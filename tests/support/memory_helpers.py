"""A bound on what Python and NumPy allocate."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def memory_below(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
