"""One formula for two libraries: JAX where it may be traced, and NumPy where it never is.

A formula that asks here for its functions compiles nothing when it is given NumPy's arrays.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

AnyArray = jax.Array | np.ndarray

_PLAIN = frozenset({np.ndarray, np.float64, np.int64, np.bool_, float, int})


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any leaf is JAX's, and `numpy` if not."""
    if _PLAIN.issuperset(map(type, values)):  # The usual case, found quickly.
        return np
    leaves = (leaf for leaf in jax.tree.leaves(values) if type(leaf) not in _PLAIN)
    return jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np


def laid_out(array: Any) -> Any:
    """XLA would fold a transpose into the next product, whose kernel is then far slower."""
    return jax.lax.optimization_barrier(array) if isinstance(array, jax.Array) else array


def on_host(tree: Any) -> Any:
    """With NumPy's arrays, and double precision."""
    return jax.tree.map(lambda x: np.asarray(x, float if x.dtype == "float32" else None), tree)


def special(*values: Any) -> Any:
    """The special functions that go with `namespace(*values)`."""
    if namespace(*values) is jnp:
        return jax.scipy.special
    import scipy.special  # Imported here so that an online experiment never waits for it.

    return scipy.special


@contextmanager
def float64_on_cpu() -> Iterator[None]:
    """Compute in double precision on the host, since a TPU has no decompositions in it.

    Where `JAX_PLATFORMS` has left the CPU out, the work stays on the default device.
    """
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = None
    with jax.enable_x64(True), jax.default_device(device):
        yield
