"""The way from the arguments of `predict`, `residuals` or `interval` to their values."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit.batch.arrays import Ragged, Values, apply, exact_dtype
from jaxfit.batch.columns import Column, Shape
from jaxfit.batch.dispatch import Place, run
from jaxfit.batch.evaluating import Evaluating, Fitted, Query
from jaxfit.batch.grouping import Groups
from jaxfit.batch.layout import Layout
from jaxfit.batch.narrowing import unmasked, would_round
from jaxfit.batch.setting import Setting
from jaxfit.batch.variables import stacked
from jaxfit.interop.conversion import convert_argument, convert_numbers
from jaxfit.numerics.floats import is_missing, split


def _layout(x: Values, y: Values | None, batch: Shape, setting: Setting, axis: int) -> Layout:
    axis = max(axis, -len(batch) - 1)
    samples = x if y is None else y
    if isinstance(samples, Ragged):
        if batch != samples.lengths.shape:
            raise ValueError(
                f"A ragged list of {len(samples.lengths)} series doesn't match a fit of shape"
                f" {batch}."
            )
        return Layout(batch, int(samples.lengths.max()), -1, samples.lengths)
    variables = y is None and setting.kernel.variables is not None
    shape = samples.shape[:-1] if variables else samples.shape
    if len(shape) <= 1:
        return Layout(batch, math.prod(shape), axis)
    if not batch:
        # One series' curve can be evaluated on a grid of any shape.
        return Layout(shape[:-1], shape[-1], -1)
    if len(shape) != len(batch) + 1:
        raise ValueError(
            f"{'x' if y is None else 'y'} has shape {samples.shape}, but a fit of shape {batch}"
            f" takes one axis of samples, or {len(batch) + 1} axes with the samples on axis {axis}."
        )
    return Layout(batch, shape[axis], axis)


def _axis(setting: Setting, groups: Groups | None) -> int:
    rows = None if groups is None or setting.labels is None else setting.labels.rows
    return setting.axis if rows is None else rows


def read_x(setting: Setting, x: Any, groups: Groups | None) -> Values:
    kernel = setting.kernel
    if not kernel.tupled:
        if kernel.variables is None:
            return convert_argument(kernel.argument, x).values
        return kernel.arrange(convert_numbers(kernel.argument, x))
    if not (isinstance(x, tuple) and len(x) == kernel.variables):
        raise TypeError(f"x must be a tuple of {kernel.variables} variables, as in the fit.")
    return kernel.arrange(stacked(x, _axis(setting, groups)))


def lay_out(
    setting: Setting, batch: Shape, x: Values, y: Values | None, groups: Groups | None
) -> Layout:
    """How the samples of a query lie beside a batch of fits."""
    layout = _layout(x, y, batch[groups is not None :], setting, _axis(setting, groups))
    if groups is None:
        return layout
    if layout.batch != batch[1:] or layout.lengths is not None or layout.length != groups.rows:
        raise ValueError("With by=, give x and y as in the fit: one row for each key in by.")
    return layout.grouped(groups)


def query(
    setting: Setting,
    place: Place,
    derivative: int,
    groups: Groups | None,
    fitted: Fitted,
    x: Any,
    extras: dict[str, Any],
) -> Any:
    """Evaluate every series at x, or with `groups` each row's own series.

    `extras` are the y, weights and sigma of `Query`.
    """
    kernel = setting.kernel
    variables, name = kernel.variables is not None, kernel.argument
    x, fraction = setting.clock.ticks(name, read_x(setting, x, groups))
    extras = {key: convert_numbers(key, value) for key, value in extras.items()}
    here = Place.of(fitted.valid, fitted.fill, x, *extras.values())
    place = Place(place.jax or here.jax, here.traced, place.device or here.device)

    rank = fitted.valid.ndim
    layout = lay_out(setting, fitted.valid.shape, x, extras.get("y"), groups)
    extra = (None,) * (len(layout.batch) - rank)
    column = layout.sampled(name, x, exact_dtype(x), stretch=False, variables=variables)
    parts = [column]
    if place.traced and would_round(column):

        def part(values: np.ndarray, i: int) -> np.ndarray:
            values = unmasked(values, column.dtype)
            return np.where(is_missing(values), np.nan, split(values, np.float32)[..., i])

        parts = [
            replace(column, data=apply(lambda v, i=i: part(v, i), column.data), dtype=np.float32)
            for i in range(3)
        ]
    arguments = Query(
        jax.tree.map(
            lambda a: Column(a[extra] if extra else a, len(layout.batch), a.dtype), fitted
        ),
        parts,
        None if fraction is None else layout.sampled(name, fraction, np.float64, stretch=False),
        **{
            key: layout.sampled(key, values, fitted.curve.coefficients.dtype, stretch=key != "y")
            for key, values in extras.items()
        },
    )
    task = Evaluating(kernel, setting.clock.step, derivative)
    results = run(task, arguments, layout.batch_of(arguments), place, layout.lengths)

    def finish(array: Any) -> Any:
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            array = array.copy()
        return setting.deliver(array, place)

    scalar = layout.lengths is None and "y" not in extras and x.ndim == variables
    results = jax.tree.map(lambda a: a[..., 0] if scalar else layout.restore(a), results)
    return jax.tree.map(finish, results)
