"""One series' raw samples to clean ones: gaps out, bad values found, x shifted, y scaled."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.kernel import Samples, Series
from jaxfit.batch.precision import Precision, Resolution, check_resolution
from jaxfit.numerics.floats import (
    AnyArray,
    is_integer,
    is_missing,
    missing_value,
    namespace,
    power_of_two,
)
from jaxfit.numerics.sums import bounds, reductions, reread, store

CLOCK_RATIO = 10
"""x is clock-like if its distance from zero is over this many times its range."""


class Raw(NamedTuple):
    """The arguments of a fit. `weights`, `sigma` and `where` have shape (n,) or (1,)."""

    x: Any
    y: Any
    weights: Any = None
    sigma: Any = None
    where: Any = None
    origin: Any = None
    """A scalar in the units of x, or None for the series' smallest x."""
    marks: Any = None
    """(m,) in the units of x."""
    given: Any = None
    x_spacing: Any = None
    """If a floating-point x was shifted on the host, the spacing of its dtype before that."""


class Axis(NamedTuple):
    """How to read x."""

    step: float
    """One unit of x in units of u."""
    anchored: bool
    """Whether x was shifted towards zero already."""
    zero_if_near: bool
    """Whether an origin of None means 0 unless x is clock-like."""
    precision: Precision


class Survey(NamedTuple):
    """What cleaning learned of a series."""

    invalid: Array
    anchor: Array
    """What was subtracted from x, in its dtype."""
    origin: Array
    weight_root: Array
    """The user's weights are `Samples.weights` times the square of this."""
    resolution: Resolution


def _difference(a: Array, b: Array, dtype: Any) -> Array:
    """a - b, rounded only once, also for integers beyond the precision of `dtype`."""
    if is_integer(a) and a.dtype == b.dtype:
        distance = (jnp.maximum(a, b) - jnp.minimum(a, b)).astype(f"uint{8 * a.itemsize}")
        return jnp.where(a < b, -distance.astype(dtype), distance.astype(dtype))
    if is_integer(a) or is_integer(b):
        a, b = a.astype(float), b.astype(float)
    return (a - b).astype(dtype)


def far_start(low: AnyArray, high: AnyArray) -> AnyArray:
    """`low` if x lies farther from zero than it is wide, else 0. Either subtracts exactly."""
    xp = namespace(low)
    far = xp.where(low > 0, high - low < low, (high < 0) & (low - high > high))
    return xp.where(far & (low <= high) & xp.isfinite(low), low, 0)


def choose_default_origin(low: AnyArray, high: AnyArray) -> AnyArray:
    """`low` if x, which lies in [low, high], is clock-like, and else 0."""
    xp = namespace(low)
    distance = xp.maximum(low.astype(float), -high.astype(float))
    is_clock = distance / CLOCK_RATIO > high - low
    return xp.where(is_clock, far_start(low, high), 0)


def _present(raw: Raw) -> Array:
    """The samples that are neither missing nor left out, whatever their y."""
    present = ~is_missing(raw.x)
    present = present if present.ndim == 1 else present.all(axis=0)
    if raw.where is not None:
        present &= raw.where
    if raw.sigma is not None:
        present &= ~jnp.isnan(raw.sigma)
    if raw.weights is not None:
        present &= ~jnp.isnan(raw.weights) & (raw.weights != 0)
    return present


def clean(
    raw: Raw, axis: Axis, complete: bool = False, scale: Array | None = None
) -> tuple[Series, Survey]:
    """Replace every unusable value before any arithmetic, so that none can reach a gradient.

    `scale` is y's, if an earlier cleaning chose it.

    With `complete`, y is taken on trust, as finite and of ordinary size; see `was_complete`. That
    saves a read of y, and whatever follows from a shared x is then computed once for all series.
    """
    x, y, dtype = raw.x, raw.y, raw.y.dtype
    absolute = raw.sigma is not None
    spread = raw.sigma if absolute else raw.weights
    if spread is not None:
        spread = jnp.broadcast_to(spread.astype(jnp.promote_types(spread.dtype, dtype)), y.shape)

    present = _present(raw) if complete else _present(raw) & ~jnp.isnan(y)
    count, low, high, *ends = reductions(
        ("sum", present.astype(f"int{8 * dtype.itemsize}")),
        *bounds(x, present),
        *(() if spread is None else bounds(spread, present)),
        *(() if complete else bounds(y, present)),
    )
    valid = jnp.all(jnp.isfinite(low) & jnp.isfinite(high)) | (count == 0)
    origin = raw.origin
    if origin is None:
        (_, least), (_, most) = bounds(x, ~is_missing(x) & jnp.isfinite(x))
        least, most = least.min(axis=-1), most.max(axis=-1)
        first = jnp.where(least <= most, least, missing_value(x.dtype))
        origin = choose_default_origin(least, most) if axis.zero_if_near else first
    else:
        valid &= jnp.all(jnp.isfinite(origin) & ~is_missing(origin)) | (count == 0)
    weight_root = jnp.ones((), dtype)
    if spread is not None:
        valid &= (ends[0] > 0) & jnp.isfinite(ends[1])
        least, most = (jnp.where(valid & (count > 0), end, 1) for end in ends[:2])
        weight_root = 1 / power_of_two(least) if absolute else power_of_two(jnp.sqrt(most))
    usable = valid & (count > 0)
    resolution = check_resolution(axis.precision, low, high, raw.x_spacing)

    def shift(values: Array, anchor: Array) -> Array:
        return (values - anchor).astype(dtype) * axis.step

    # Each shift stands inside a `where`, so that no compiler reorders it with what follows.
    anchor = jnp.zeros_like(low) if axis.anchored else jnp.where(usable, far_start(low, high), 0)
    low, high = (jnp.where(usable, shift(end, anchor), 0) for end in (low, high))
    if complete:
        finite_y, scale, level = jnp.array(True), jnp.ones((), dtype), y[jnp.argmax(present)]
    else:
        finite_y = (jnp.isfinite(ends[-2]) & jnp.isfinite(ends[-1])) | (count == 0)
        bottom, top = (jnp.where(finite_y & (count > 0), end, 0) for end in ends[-2:])
        scale = power_of_two(jnp.maximum(-bottom, top)) if scale is None else scale
        level = (bottom / 2 + top / 2) / scale
    inverse_scale = 1 / scale
    # One comparison with this leaves out the gaps in y, or all of an invalid series.
    limit = jnp.where(valid & finite_y, jnp.inf, -1).astype(dtype)
    readings = itertools.count()

    def read() -> Samples:
        y = reread(raw.y, next(readings))
        used = _present(raw) & (valid if complete else jnp.abs(y) <= limit)
        weights = jnp.where(used, np.ones((), dtype), 0)
        if spread is not None and absolute:
            weights = jnp.where(used, jnp.where(used, spread * weight_root, 1) ** -2, 0)
        elif spread is not None:
            weights = jnp.where(used, spread * weight_root**-2, 0)
        weights = weights.astype(dtype)
        if complete:
            weights = store(weights, weights)
            used = weights > 0
        return Samples(
            x=jnp.where(used, shift(x, anchor[..., None]), low[..., None]),
            y=jnp.where(used, y * inverse_scale, 0),
            weights=weights,
        )

    marks = raw.marks
    if marks is not None:
        marks = jnp.where(is_missing(marks), jnp.nan, _difference(marks, anchor, dtype) * axis.step)
    series = Series(
        read,
        low,
        high,
        zero=jnp.where(usable, _difference(origin, anchor, dtype) * axis.step, 0),
        level=level,
        scale=scale,
        count=count.astype(jnp.int32),
        shared=complete,
        weighted=spread is not None,
        noise=(inverse_scale / weight_root).astype(dtype) if absolute else None,
        marks=marks,
        given=jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, raw.given),
    )
    return series, Survey(
        ~(valid & finite_y), anchor, origin, weight_root.astype(dtype), resolution
    )


def was_complete(series: Series, sst: Array) -> Array:
    """Whether a fit shows that its y deserved the trust: no gap, and no square out of range."""
    size, info = sst + series.level**2, jnp.finfo(sst.dtype)
    return (size > info.tiny**0.5) & (size < info.max**0.5)
