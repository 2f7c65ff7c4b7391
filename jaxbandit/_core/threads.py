"""How many threads NumPy's matrix products use."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_lock, _limit, _callers = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work that is thousands of small products, which more threads only slow down.

    On a busy machine they wait for each other, and a fit takes many times as long. The limit holds
    for the whole process, so it is lifted only when its last caller has finished.
    """
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()
