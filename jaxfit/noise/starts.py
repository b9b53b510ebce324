"""Ways to set outliers aside before there is a curve to measure them from."""

import jax.numpy as jnp
from jax import Array

from jaxfit.batch.kernel import Samples, Series
from jaxfit.numerics.floats import divide
from jaxfit.numerics.losses import NORMAL_MEDIAN, TUKEY
from jaxfit.numerics.medians import median
from jaxfit.numerics.ordering import order_of
from jaxfit.numerics.roots import ascending
from jaxfit.numerics.sums import sums

WINDOW = 7
"""Up to three neighbouring samples can be a spike. Four are a feature of the curve."""

HALVES = 5


def _middle(values: list[Array]) -> Array:
    ordered = ascending(values)[0]
    return ordered[(len(values) - 1) // 2] / 2 + ordered[len(values) // 2] / 2


def despiked(series: Series) -> Series:
    """Each y that lies far from a resistant line through its neighbours is put on that line.

    This is Hampel's filter with the local slope taken out. Steps and kinks pass through it.
    """
    samples = series.read()
    order = order_of(samples.x, samples.weights > 0)
    x, y, weights = (a[order] for a in samples)
    first = jnp.clip(jnp.arange(len(x)) - WINDOW // 2, 0, jnp.maximum(series.count - WINDOW, 0))
    xs, ys = ([a.at[first + j].get(mode="clip") for j in range(WINDOW)] for a in (x, y))
    slope = _middle([divide(ys[j + 1] - ys[j], xs[j + 1] - xs[j]) for j in range(WINDOW - 1)])
    votes = [there - slope * (place - x) for place, there in zip(xs, ys, strict=True)]
    expected = _middle(votes)

    root = jnp.sqrt(weights)
    distance = jnp.where(weights > 0, jnp.abs(y - expected) * root, jnp.inf)
    local = _middle([jnp.abs(vote - expected) for vote in votes]) * root
    overall = median(distance, series.count, local[0])
    spike = distance > TUKEY / NORMAL_MEDIAN * jnp.maximum(local, overall)
    y = jnp.where(spike & (weights > 0) & (series.count >= WINDOW), expected, y)
    cleaned = Samples(samples.x, y.at[order].set(y, unique_indices=True), samples.weights)
    return series._replace(read=lambda: cleaned)


def remoteness(series: Series, half: Array) -> Array:
    """Each sample's distance from one of `HALVES` places whose nearest half may hold no outlier.

    They are the least x, the greatest, the middle, both ends, and the median y.
    """
    x, y, weights = series.read()
    used = (weights > 0).astype(y.dtype)
    x = jnp.atleast_2d(divide(x - series.low[..., None], (series.high - series.low)[..., None]))
    count = series.count.astype(y.dtype)
    off = (x - sums(x * used)[0][:, None] / count) * used
    outward = jnp.sum(divide(off**2, sums(off**2)[0][:, None]), axis=0)
    along = x.mean(axis=0)
    choices = along, 1 - along, outward, 1 / (outward + 1 / count), jnp.abs(y - series.level)
    distance = jnp.select([half == i for i in range(HALVES)], choices)
    return jnp.where(weights > 0, jnp.maximum(distance, 0), jnp.inf)
