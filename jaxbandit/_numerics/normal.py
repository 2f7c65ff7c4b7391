"""Standard normal draws at a fraction of `jax.random.normal`'s cost on a CPU.

The bits are those of JAX's own generator, Threefry-2x32 with 20 rounds. The saving comes from
using both of its output words, and from Box-Muller in place of the inverse error function.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float32, PRNGKeyArray, UInt32

from .linalg import divide

ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
KEY_PARITY = 0x1BD11BDA


def expected_positive_part(mean: Array, deviation: Array) -> Array:
    """E max(Z, 0) for a normal Z, whose standard deviation may be 0."""
    z = divide(jnp.abs(mean), deviation)
    density = jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return jnp.maximum(mean, 0) + deviation * (density - z * ndtr(-z))


def expected_maximum(count: int) -> float:
    """The mean of the highest of so many independent standard normal draws."""
    edges = np.linspace(-8, 8, 1601)
    below = np.array([NormalDist().cdf(edge) for edge in edges]) ** count
    return float(np.diff(below) @ (edges[1:] + edges[:-1]) / 2)


def threefry(key: UInt32[Array, "2"], first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32-20 (Salmon et al., 2011), unrolled so that it fuses into one loop."""
    words = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(KEY_PARITY))
    first, second = first + words[0], second + words[1]
    for step in range(20):
        rotation = ROTATIONS[step % 8]
        first += second
        second = ((second << rotation) | (second >> (32 - rotation))) ^ first
        if step % 4 == 3:
            injection = step // 4 + 1
            first += words[injection % 3]
            second += words[(injection + 1) % 3] + np.uint32(injection)
    return first, second


def _signed_unit(bits: UInt32[Array, "..."]) -> Float32[Array, "..."]:
    """A uniform draw from -1 to 1. Its size has 31 bits, so the tails reach 6.6 deviations."""
    size = ((bits >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31
    return jnp.where(bits & 1, size, -size)


def _taylor(square: Array, powers: range) -> Array:
    """The sine's or cosine's series in the angle's square: exact to float32 on [0, pi/2]."""
    coefficients = [(-1) ** (power // 2) / math.factorial(power) for power in powers]
    total = jnp.full_like(square, coefficients.pop())
    for coefficient in reversed(coefficients):
        total = total * square + coefficient
    return total


def normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float32[Array, "..."]:
    """Independent standard normal draws that depend only on the key."""
    size = math.prod(shape)
    words = jax.random.key_data(key)
    if words.shape != (2,):
        words = jax.random.bits(key, (2,), jnp.uint32)

    def uniforms() -> Array:
        counters = jnp.arange(-(-size // 2), dtype=jnp.uint32)
        # `split` and `fold_in` count with a first word of 0, so they never meet these draws.
        bits = threefry(words, jnp.full_like(counters, 2**31), counters)
        # XLA gives a loop one output, so a complex number carries both words.
        return jax.lax.complex(*map(_signed_unit, bits))

    pairs = _once(uniforms)
    radius = _once(lambda: jnp.copysign(jnp.sqrt(-2 * jnp.log(abs(pairs.real))), pairs.real))
    angle = pairs.imag * (math.pi / 2)
    cosine, sine = _taylor(angle**2, range(0, 14, 2)), angle * _taylor(angle**2, range(1, 13, 2))
    return jnp.concatenate([radius * cosine, abs(radius) * sine])[:size].reshape(shape)


def _once(compute: Callable[[], Array]) -> Array:
    """Behind a branch that XLA cannot see through, or it would do the work again for each use."""
    compute = jax.jit(compute)
    form, always = compute.eval_shape(), jax.lax.optimization_barrier(jnp.bool_(True))
    return jax.lax.cond(always, compute, lambda: jnp.zeros(form.shape, form.dtype))
