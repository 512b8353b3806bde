"""Random numbers as pure functions of a key and a counter, quick inside a compiled loop."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlrl.arrays import Word

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_ATTEMPTS = 32  # Each attempt at a gamma variate succeeds 95 times in 100.


def threefry(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Word, Word]:
    """Threefry-2x32 with 20 rounds, JAX's own generator, on NumPy or JAX arrays of uint32.

    JAX's version is a loop over arrays. Written out, it runs in registers beside the step that needs it.
    """
    keys = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = counter[0] + keys[0], counter[1] + keys[1]
    for turn in range(20):
        x, shift = x + y, _ROTATIONS[turn % 8]
        y = ((y << np.uint32(shift)) | (y >> np.uint32(32 - shift))) ^ x
        if turn % 4 == 3:
            injection = turn // 4 + 1
            x, y = x + keys[injection % 3], y + keys[(injection + 1) % 3] + np.uint32(injection)
    return x, y


def words(key: Array, shape: tuple[int, ...], use: Any) -> tuple[Word, Word]:
    """Returns two arrays of random bits. Each `use` of one JAX key gives others."""
    first, second = jax.random.key_data(key)
    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return threefry((first, second), (places, jnp.uint32(use)))


def uniform(word: Word) -> Float[Array, "..."]:
    """Returns a number from [0, 1), with 24 bits."""
    return (word >> np.uint32(8)).astype(np.int32).astype(np.float32) * np.float32(2**-24)


def positive(word: Word) -> Float[Array, "..."]:
    """Returns a number from (0, 1), symmetric about a half."""
    return uniform(word | np.uint32(256))


def normal(word: Word) -> Float[Array, "..."]:
    """Returns a standard normal number."""
    return np.float32(math.sqrt(2)) * jax.lax.erf_inv(2 * positive(word) - 1)


def log_gamma(key: Array, shape: Float[Array, "..."]) -> Float[Array, "..."]:
    """Returns the logarithms of Gamma(`shape`, 1) numbers, which for a tiny shape would be 0; -inf where it is 0.

    It is Marsaglia and Tsang's method, from *A Simple Method for Generating Gamma Variables*. It takes the uses of the
    key from 0 to 32.
    """
    d = jnp.where(shape < 1, shape + 1, shape) - 1 / 3
    c = jax.lax.rsqrt(9 * d)

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, found, missing = carry
        for_x, for_test = words(key, shape.shape, number)
        x = normal(for_x)
        y = c * x
        log_v = 3 * jnp.log1p(y)
        # 1 - v + log v, written so that a large shape loses no digits to the 1.
        passes = (y > -1) & (jnp.log(positive(for_test)) < x * x / 2 + d * (log_v - y * (3 + y * (3 + y))))
        return number + 1, jnp.where(missing & passes, log_v, found), missing & ~passes

    start = jnp.uint32(1), jnp.zeros_like(d), shape > 0
    log_v = jax.lax.while_loop(lambda carry: (carry[0] <= _ATTEMPTS) & carry[2].any(), attempt, start)[1]
    lowered = jnp.log(positive(words(key, shape.shape, 0)[0])) / shape
    return jnp.log(d) + log_v + jnp.where(shape < 1, lowered, 0)
