"""Order statistics by counting. A few passes over the samples cost a fraction of a sort."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.sums import bounds, reductions

_DENSITY = 0.43
"""The share of normal magnitudes for each unit of their logarithm, at their median."""


class _Bracket(NamedTuple):
    """The value sought lies in [low, high], and `under` values lie below that."""

    low: Array
    high: Array
    under: Array
    upto: Array
    """How many values are at most `high`."""
    following: Array
    pivot: Array
    turn: Array


@jax.custom_jvp
def ranked(magnitudes: Array, rank: Array, guess: Array) -> tuple[Array, Array]:
    """The `rank`-th least of some values that are not negative, counted from 1, and the next.

    Infinity stands for an unused sample. A good `guess` at the answer saves passes.
    """
    dtype, info = magnitudes.dtype, jnp.finfo(magnitudes.dtype)
    whole = jnp.dtype(f"int{info.bits}")
    rank = rank.astype(whole)

    def narrow(old: _Bracket) -> _Bracket:
        within = magnitudes <= old.pivot
        count, below, above = reductions(
            ("sum", within.astype(whole)),
            bounds(magnitudes, within)[1],
            bounds(magnitudes, magnitudes > old.pivot)[0],
        )
        low = jnp.where(count < rank, above, jnp.where(count == rank, below, old.low))
        under = jnp.where(count < rank, count, old.under)
        high, upto = (
            jnp.where(count < rank, a, b) for a, b in ((old.high, below), (old.upto, count))
        )

        short, span = (rank - under).astype(dtype), (upto - under).astype(dtype)
        between = low + (high - low) * ((short - 0.5) / (span - 1))
        stretch = (1 + old.turn) * (short - 0.5) / (2 * _DENSITY * rank.astype(dtype))
        pivot = jnp.where(upto > 0, between, low + low * stretch)
        # Halving the logarithm bounds the passes, however the values are spread.
        halfway = jnp.sqrt(jnp.maximum(low, info.tiny)) * jnp.sqrt(high)
        pivot = jnp.where((old.turn >= 7) & (old.turn % 2 == 1), halfway, pivot)
        pivot = jnp.where((pivot >= low) & (pivot < high), pivot, low)
        following = jnp.where(count == rank, above, high)
        return _Bracket(low, high, under, upto, following, pivot, old.turn + 1)

    zero, none = jnp.zeros_like(magnitudes[0]), jnp.zeros_like(magnitudes[0], whole)
    pivot = jnp.where(guess < info.max, guess, 0) + zero
    start = _Bracket(zero, zero + info.max, none, none, zero, pivot, zero)
    found = lax.while_loop(lambda bracket: bracket.low < bracket.high, narrow, start)
    return found.high, found.following


@ranked.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    pair = ranked(*primals)
    return pair, tuple(tangents[0][jnp.abs(primals[0] - value).argmin()] for value in pair)


def median(magnitudes: Array, count: Array, guess: Array) -> Array:
    """Of the `count` magnitudes that are finite."""
    lower, upper = ranked(magnitudes, (count + 1) // 2, guess)
    return jnp.where(count % 2 == 1, lower, lower / 2 + upper / 2)
