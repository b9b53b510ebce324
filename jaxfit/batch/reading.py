"""The converted arguments of a fit, checked, and then laid out as columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.batch.arrays import Values, contents, exact_dtype, is_narrow
from jaxfit.batch.cleaning import Raw
from jaxfit.batch.clock import Clock, read_times
from jaxfit.batch.columns import Column
from jaxfit.batch.dispatch import Place
from jaxfit.batch.kernel import Kernel
from jaxfit.batch.layout import Layout
from jaxfit.batch.variables import stacked
from jaxfit.interop.calls import SAMPLED, Call
from jaxfit.interop.conversion import convert_numbers


class Arguments(NamedTuple):
    """All as numbers, in the shapes that the caller gave."""

    x: Values
    y: Values
    origin: Values | None
    marks: Values | None
    extras: dict[str, Values]
    """Those of `weights`, `sigma` and `where` that were given."""
    given: Mapping[str, Values]

    @property
    def arrays(self) -> tuple[Values | None, ...]:
        return *self[:4], *self.extras.values(), *self.given.values()


def _check_mask(mask: Values) -> Values:
    if mask.dtype != bool and contents(mask).size:
        raise TypeError(
            f"where must be boolean, not {mask.dtype}. Write it as a comparison, such as"
            " where=(x >= 0), or give numbers as weights=."
        )
    return mask


def _extra_dtype(name: str, values: Values) -> Any:
    return bool if name == "where" else np.float32 if is_narrow(values.dtype) else np.float64


def _on_axis(column: Column, x: Column, place: Place) -> Column:
    """Places on the axis of x, in its dtype if that holds them, so that they subtract exactly."""
    if isinstance(column.data, np.ndarray):
        traced = place.traced and isinstance(contents(x.data), jax.Array)
        dtype = jax.dtypes.canonicalize_dtype(x.dtype) if traced else x.dtype
        with np.errstate(all="ignore"):
            fits = (column.data.astype(dtype) == column.data).all()
        column.dtype = x.dtype if fits else np.float64
    return column


def read_arguments(kernel: Kernel, call: Call, layout: Layout) -> tuple[Arguments, Clock, bool]:
    """The arguments, the clock that x is counted on, and `Axis.zero_if_near`."""
    options, name = call.options, kernel.argument
    if kernel.tupled:
        x = stacked(call.x, layout.given_axis)
    elif kernel.variables is not None:
        x = kernel.arrange(convert_numbers(name, call.x))
    else:
        x = call.x
    local = kernel.local_origin and options.get("origin") is None
    zero_if_near = local and x.dtype.kind != "M"
    origin = "first" if local else options.get("origin")
    clock, x, origin = read_times(x, origin, options.get("unit"))
    extras = {
        name: _check_mask(value) if name == "where" else convert_numbers(name, value)
        for name in SAMPLED
        if (value := options.get(name)) is not None
    }
    given = {name: convert_numbers(name, value) for name, value in call.given.items()}
    marks = None
    if call.marks is not None:
        whole, fraction = clock.ticks(*call.marks)
        # A mark between two ticks counts in floats, which is ample for ticks that coarse.
        marks = whole if fraction is None or not np.any(fraction > 0) else whole + fraction
    return Arguments(x, call.y, origin, marks, extras, given), clock, zero_if_near


def as_columns(
    kernel: Kernel, call: Call, arguments: Arguments, layout: Layout, place: Place
) -> Raw:
    """The arguments lined up with y, whose column has the dtype that the fit is computed in."""
    x, y, origin, marks, extras, given = arguments
    narrow = is_narrow(y.dtype) and (place.jax or is_narrow(x.dtype))
    dtype, rank = np.dtype(np.float32 if narrow else np.float64), len(layout.batch)
    variables = kernel.variables is not None
    x = layout.sampled(kernel.argument, x, exact_dtype(x), stretch=False, variables=variables)
    y = layout.sampled("y", y, dtype, stretch=False)
    extras = {name: layout.sampled(name, a, _extra_dtype(name, a)) for name, a in extras.items()}
    if origin is not None:
        origin = _on_axis(layout.per_series("origin", origin, exact_dtype(origin)), x, place)
    if call.marks is not None:
        column = layout.per_series(call.marks[0], marks, exact_dtype(marks), core=1)
        marks = _on_axis(column, x, place)
    given = {name: layout.per_series(name, values, dtype) for name, values in given.items()}
    constants = jax.tree.map(
        lambda a: Column(a.reshape((1,) * rank + a.shape), rank, a.dtype), call.constants
    )
    return Raw(x, y, origin=origin, marks=marks, given=(given, constants), **extras)
