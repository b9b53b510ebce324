"""The way from the arguments of a `fit_*` call to the contents of its result."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.arrays import (
    contents,
)
from jaxfit.batch.cleaning import Axis
from jaxfit.batch.columns import compact
from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.batch.dispatch import Place, run
from jaxfit.batch.fitting import Fitting, Outcome
from jaxfit.batch.kernel import Kernel
from jaxfit.batch.narrowing import compute_spacing, relative_to, shift_on_host, would_round
from jaxfit.batch.options import read_progress
from jaxfit.batch.precision import Precision
from jaxfit.batch.reading import as_columns, read_arguments
from jaxfit.batch.scheme import read_scheme
from jaxfit.batch.setting import Setting
from jaxfit.interop.calls import Call, extract_labels
from jaxfit.interop.dlpack import needs_gradient, on_host, tensors, through
from jaxfit.interop.libraries import is_lazy
from jaxfit.interop.lifting import lift
from jaxfit.numerics.floats import split


def _parts(value: Any, dtype: Any) -> Any:
    """`split`, computed once for a value that all series share."""
    if not isinstance(value, np.ndarray):
        return split(value, dtype)
    distinct = compact(value, value.ndim)
    parts = split(distinct, dtype) if distinct.any() else np.zeros((*distinct.shape, 3), dtype)
    return parts if distinct.shape == value.shape else np.broadcast_to(parts, (*value.shape, 3))


@disable_strict_checks()
def fit_batch(
    kernel: Kernel,
    x: Any,
    y: Any,
    options: Mapping[str, Any],
    *,
    marks: tuple[str, Any] | None = None,
    given: Mapping[str, Any] | None = None,
    constants: Any = None,
) -> tuple[Outcome, Setting, Place]:
    """Fit `kernel` to every series of y.

    `marks` names and holds (..., m) places on the axis of x, for `Series.marks`. `Series.given`
    becomes the pair of `given`, whose entries are a number or one for each series, and
    `constants`, a pytree of arrays that all series share.
    """
    call = Call(x, y, dict(options), marks, given or {}, constants)
    found = tensors(call)
    if not found:
        return _fit(kernel, call)
    call.options["by"] = on_host(options.get("by"))
    arguments = jax.tree.leaves(call._replace(constants=None))
    if not any(map(needs_gradient, found)) and (not tensors(y) or _holds_jax(*arguments)):
        return _fit(kernel, on_host(call))
    static: list[Any] = []

    def outcome_of(y: Any, call: Call) -> Outcome:
        outcome, *rest = _fit(kernel, call._replace(y=y))
        static.extend(rest)
        return outcome

    # y goes first, so that the results take its library and its device.
    outcome = through(outcome_of, y, call._replace(y=None))
    return outcome, static[0], static[1]


def _holds_jax(*arguments: Any) -> bool:
    return any(isinstance(contents(argument), jax.Array) for argument in arguments)


def _fit(kernel: Kernel, call: Call) -> tuple[Outcome, Setting, Place]:
    call, layout, labels = extract_labels(kernel, call)
    scheme = read_scheme(kernel, call.options)
    arguments, clock, zero_if_near = read_arguments(kernel, call, layout)
    arrays = arguments.arrays
    place = Place.of(*arrays, *jax.tree.leaves(call.constants))
    if labels is not None and _holds_jax(*arrays):
        labels = replace(labels, kind=None)
    if not place.traced and (any(map(is_lazy, arrays)) or (labels and labels.kind)):
        place = Place()
    raw = as_columns(kernel, call, arguments, layout, place)
    batch, dtype = layout.batch_of(raw), raw.y.dtype

    half = call.y.dtype if place.jax and dtype == np.float32 and call.y.dtype.itemsize < 4 else None
    result_dtype = jax.dtypes.canonicalize_dtype(half or dtype) if place.jax else dtype
    precision = Precision.from_dtypes(arguments.x.dtype, _holds_jax(arguments.x), result_dtype)

    anchored = place.traced and would_round(raw.x)
    if anchored:
        shifted, centre, first = shift_on_host(raw.x, raw.origin, zero_if_near)
        moved = None if raw.marks is None else relative_to(centre, raw.marks)
        raw = raw._replace(
            x=shifted,
            origin=relative_to(centre, first),
            marks=moved,
            x_spacing=compute_spacing(centre, shifted.rank),
        )
    task = Fitting(kernel, Axis(clock.step, anchored, zero_if_near, precision), scheme)
    outcome = run(task, raw, batch, place, layout.lengths, read_progress(call.options))
    if anchored:
        anchor = jnp.broadcast_to(split(centre, np.float32), (*outcome.anchor.shape, 3))
        origin = jnp.broadcast_to(split(first.data, np.float32), (*batch, 3))
    else:
        in_parts = partial(_parts, dtype=outcome.scale.dtype)
        anchor, origin = (lift(in_parts, len(batch), a) for a in (outcome.anchor, outcome.origin))

    absolute = "sigma" in arguments.extras or scheme.counts
    setting = Setting(kernel, clock, layout.axis, absolute, scheme, half, labels)
    return outcome._replace(anchor=anchor, origin=origin), setting, place
