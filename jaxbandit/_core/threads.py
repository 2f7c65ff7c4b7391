"""How many threads NumPy's matrix products use."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_info, threadpool_limits

_lock, _limit, _callers, _usual = threading.Lock(), ExitStack(), 0, None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work that is thousands of small products, which more threads only slow down.

    On a busy machine they wait for each other, and a fit takes many times as long. The limit holds
    for the whole process, so it is lifted only when its last caller has finished.
    """
    global _callers, _usual
    with _lock:
        if not _callers:
            _usual = threadpool_info()
            _limit.enter_context(threadpool_limits(1, "blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()


@contextmanager
def usual_blas_threads() -> Iterator[None]:
    """For a few large products, within `one_blas_thread`."""
    with threadpool_limits(_usual):
        yield
