"""Many reductions over the samples of a series in one read of its data."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero, zero_from_primal

RUN = 512
"""The most terms added one after another. Longer series are summed in a tree of such runs,
which keeps float32 accurate and gives the threads of a device separate work."""

FOLD = 4
"""Where a CPU may not reorder additions, it first adds this many stretches of a series to each
other, twice over. That is elementwise work, which it vectorises. With more, LLVM gives up."""

_COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "sum": lax.add,
    "min": lax.min,
    "max": lax.max,
}


def _identity(kind: str, dtype: Any) -> Array:
    if kind == "sum":
        return jnp.zeros((), dtype)
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.array(jnp.iinfo(dtype).max if kind == "min" else jnp.iinfo(dtype).min, dtype)
    return jnp.array(jnp.inf if kind == "min" else -jnp.inf, dtype)


_reordered = ContextVar("reordered", default=False)


@contextmanager
def reordered() -> Iterator[None]:
    """Trace code whose compiler may reorder additions, and so vectorises a reduction itself."""
    token = _reordered.set(True)
    try:
        yield
    finally:
        _reordered.reset(token)


def _along(axis: int, kinds: Sequence[str], terms: Sequence[Array]) -> Sequence[Array]:
    return lax.reduce(
        list(terms),
        [_identity(kind, term.dtype) for kind, term in zip(kinds, terms, strict=True)],
        lambda a, b: [_COMBINE[kind](p, q) for kind, p, q in zip(kinds, a, b, strict=True)],
        [axis],
    )


def _reduce_together(kinds: Sequence[str], terms: Sequence[Array], fold: bool) -> Sequence[Array]:
    """One variadic reduction over the last axis of terms of one shape."""
    *lead, n = terms[0].shape
    if len(terms) == 1:
        # XLA computes a lone term into memory first, but fuses several into their reduction.
        spare = jnp.full_like(terms[0], _identity(kinds[0], terms[0].dtype))
        return [_COMBINE[kinds[0]](*_reduce_together([*kinds] * 2, [*terms, spare], fold))]
    fold = fold and n >= 4 * FOLD**2
    if n <= RUN and not fold:
        return _along(len(lead), kinds, terms)
    whole = n - n % (FOLD**2 if fold else RUN)
    parts: Sequence[Array] = [term[..., :whole] for term in terms]
    if fold:
        for _ in range(2):
            parts = _along(
                len(lead),
                kinds,
                [part.reshape(*lead, FOLD, part.shape[-1] // FOLD) for part in parts],
            )
    else:
        parts = _along(len(lead) + 1, kinds, [part.reshape(*lead, n // RUN, RUN) for part in parts])
    totals = _reduce_together(kinds, parts, False)
    if whole == n:
        return totals
    rest = _along(len(lead), kinds, [term[..., whole:] for term in terms])
    return [_COMBINE[kind](a, b) for kind, a, b in zip(kinds, totals, rest, strict=True)]


@cache
def _reducer(kinds: tuple[str, ...]) -> Callable[..., list[Array]]:
    @custom_vmap
    def reduce(*terms: Array) -> list[Array]:
        groups = defaultdict(list)
        for i, term in enumerate(terms):
            # XLA refuses to reduce floats of different widths together.
            groups[term.shape, term.dtype.itemsize].append(i)
        totals: dict[int, Array] = {}
        fold = jax.default_backend() == "cpu" and not _reordered.get()
        for group in groups.values():
            reduced = _reduce_together([kinds[i] for i in group], [terms[i] for i in group], fold)
            totals.update(zip(group, reduced, strict=True))
        return [totals[i] for i in range(len(terms))]

    # JAX's own rule would broadcast a term that all series share, and reduce it once for each.
    @reduce.def_vmap
    def _(size: int, batched: list[bool], *terms: Array) -> tuple[list[Array], list[bool]]:
        return reduce(*terms), list(batched)

    return reduce


def reductions(*terms: tuple[str, Array]) -> list[Array]:
    """The "sum", "min" or "max" of each term over its last axis. Not differentiated."""
    kinds, arrays = zip(*terms, strict=True)
    return _reducer(kinds)(*lax.stop_gradient(arrays))


@jax.custom_jvp
def sums(*terms: Array) -> list[Array]:
    """The sum of each term over its last axis."""
    return _reducer(("sum",) * len(terms))(*terms)


@partial(sums.defjvp, symbolic_zeros=True)
def _(terms: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
    # A variadic reduction has no transpose, but a sum is linear.
    totals = sums(*terms)
    return totals, [
        zero_from_primal(total, symbolic_zeros=True)
        if isinstance(tangent, SymbolicZero)
        else tangent.sum(-1)
        for total, tangent in zip(totals, tangents, strict=True)
    ]


@jax.custom_jvp
def known(value: Array, formula: Array) -> Array:
    """`value`, with the derivatives of a `formula` that equals it, and need not be computed."""
    # Under `vmap` the result must be mapped wherever its derivative is.
    return jnp.where(False, formula, value)


@known.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return known(*primals), tangents[1]


def bounds(values: Array, used: Array) -> tuple[tuple[str, Array], tuple[str, Array]]:
    """The terms for `reductions` that give the least and greatest of the used values."""
    info: Any = (jnp.iinfo if values.dtype.kind in "iu" else jnp.finfo)(values.dtype)
    # A finite filler, since LLVM turns an infinite one into a branch that it can't vectorise.
    most, least = (values.dtype.type(end) for end in (info.max, info.min))
    return ("min", jnp.where(used, values, most)), ("max", jnp.where(used, values, least))


def reread(values: Array, reading: int) -> Array:
    """`values` again, in a form that XLA won't merge with any other `reading`.

    XLA writes to memory whatever two reductions both compute, though computing it twice from the
    data is several times faster. Rounding to more bits than there are costs nothing, and keeps
    the two apart.
    """
    info = jnp.finfo(values.dtype)
    return lax.reduce_precision(values, info.nexp, info.nmant + 1 + reading)


def once(value: Array) -> Array:
    """`value`, with the same rounding for every reader. See `store`."""
    return value / jnp.where(jnp.isnan(value), jnp.nan, jnp.ones_like(value))


def store(values: Array, weights: Array) -> Array:
    """`values` where the weight is positive, computed once and not again by each reader.

    XLA repeats cheap arithmetic for each reader, and for each series, but never a division.
    """
    return values / jnp.where(weights > 0, 1, jnp.inf).astype(values.dtype)
