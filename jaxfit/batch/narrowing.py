"""Getting 64-bit host x, such as timestamps, into a trace that has only 32 bits."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit.batch.arrays import apply, contents
from jaxfit.batch.blocks import fill
from jaxfit.batch.cleaning import choose_default_origin
from jaxfit.batch.columns import Column
from jaxfit.batch.ragged import Padded, Ragged, similar_lengths
from jaxfit.interop.libraries import is_lazy
from jaxfit.numerics.floats import is_missing, missing_value, split


def would_round(column: Column) -> bool:
    """Whether the column is host data that JAX, as it is now set, would narrow."""
    data = contents(column.data)
    on_host = not isinstance(data, jax.Array) and not is_lazy(data)
    return on_host and jax.dtypes.canonicalize_dtype(column.dtype) != column.dtype


def unmasked(values: np.ndarray, dtype: Any) -> np.ndarray:
    return fill(np.empty(values.shape, dtype), np.asanyarray(values))


def _ranked(rows: np.ndarray, skipped: np.ndarray, shares: tuple[float, ...]) -> list[np.ndarray]:
    """Quantiles of each row's values that aren't skipped, or 0 if all are."""
    ordered = np.sort(np.where(skipped, rows.max(initial=0, where=~skipped), rows), axis=-1)
    count = np.sum(~skipped, axis=-1, keepdims=True)
    picks = (np.take_along_axis(ordered, (count * share).astype(int), axis=-1) for share in shares)
    return [np.where(count > 0, pick, 0)[..., 0] for pick in picks]


def _less(values: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    return np.where(is_missing(values), np.nan, values - anchor)


def _survey(x: np.ndarray, dtype: Any, zero_if_near: bool) -> tuple[np.ndarray, np.ndarray]:
    """An anchor for each row of x, and its default origin.

    Which samples are used may be known only to the trace. So the anchor is a median that
    ignores zeros and repeats, which is how rows are padded.
    """
    rows = fill(np.empty((*x.shape[:-1], max(x.shape[-1], 1)), dtype), x)
    absent = is_missing(rows) | ~np.isfinite(rows)
    padding = (rows == 0) | (rows == np.roll(rows, 1, axis=-1))
    low, middle, high = _ranked(rows, absent | padding, (0.25, 0.5, 0.75))
    anchor = np.where(np.abs(middle) / 4 > high.astype(float) - low, middle, 0)
    least, most = _ranked(rows, absent, (0, 1 - 1e-15))
    if zero_if_near:
        return anchor, choose_default_origin(least, most)
    return anchor, np.where(absent.all(axis=-1), missing_value(dtype), least)


def shift_on_host(
    x: Column, origin: Column | None, zero_if_near: bool
) -> tuple[Column, np.ndarray, Column]:
    """x less an anchor for each row, that anchor, and the origin: by default the least x."""
    if isinstance(x.data, Ragged):
        ragged = x.data.in_order()
        groups, order = similar_lengths(ragged.lengths)
        surveys = [_survey(Padded(ragged, g).whole(), x.dtype, zero_if_near) for g in groups]
        anchor, first = (np.concatenate(parts)[order] for parts in zip(*surveys, strict=True))
        spread = anchor.repeat(ragged.lengths, axis=0)
        data = apply(lambda values: _less(unmasked(values, x.dtype), spread), ragged)
    else:
        rows = np.asanyarray(x.data)
        anchor, first = _survey(rows, x.dtype, zero_if_near)
        data = _less(unmasked(rows, x.dtype), anchor[..., None])
    origin = Column(first, x.rank, x.dtype) if origin is None else origin
    return replace(x, data=data, dtype=np.float32), anchor, origin


def compute_spacing(anchor: np.ndarray, rank: int) -> Column:
    """The spacing of the dtype of x at each `anchor`, which the shifted x no longer shows."""
    spacing = np.spacing(np.abs(anchor)) if anchor.dtype.kind == "f" else np.zeros(anchor.shape)
    return Column(np.minimum(spacing, np.finfo(np.float32).max), rank, np.float32)


def relative_to(anchor: np.ndarray, places: Column) -> Column:
    """Places on the axis of x, such as its origin, shifted as `shift_on_host` shifted x."""
    data = places.data
    ndim = max(data.ndim, anchor.ndim)
    data, anchor = (a.reshape(a.shape + (1,) * (ndim - a.ndim)) for a in (data, anchor))
    if not isinstance(data, jax.Array):
        return Column(_less(unmasked(data, places.dtype), anchor), places.rank, np.float32)
    parts = jax.lax.optimization_barrier(split(data, np.float32) - split(anchor, np.float32))
    return Column((parts[..., 0] + parts[..., 1]) + parts[..., 2], places.rank, np.float32)
