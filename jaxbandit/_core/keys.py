"""Random keys whose draws depend on the whole seed, and not on how the work is batched."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from .checks import check_count


def check_seed(seed: int) -> int:
    """Require a seed that fits in a key, and return it as an `int`."""
    seed = check_count("seed", seed, least=0)
    if seed >= 2**64:
        raise ValueError(f"seed must be below 2^64, but is {seed}.")
    return seed


def key_of(seed: int) -> PRNGKeyArray:
    """The seed's Threefry key. `jax.random.key` drops all but 32 bits, unless float64 is on."""
    words = jnp.array(divmod(check_seed(seed), 2**32), jnp.uint32)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def batchable(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key that draws the same under `vmap` as alone, which those of `rbg` do not."""
    if jax.random.key_impl(key) not in ("rbg", "unsafe_rbg"):
        return key
    folded = key_of(0)
    for word in jax.random.key_data(key):
        folded = jax.random.fold_in(folded, word)
    return folded
