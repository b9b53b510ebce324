"""The result of a fit: a pytree that can be indexed, evaluated and printed."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import jax
import numpy as np

from jaxfit.batch.arrays import apply, fill_masked
from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.batch.dispatch import Place
from jaxfit.batch.evaluating import Band, Fitted
from jaxfit.batch.fitting import Outcome
from jaxfit.batch.options import Data, check_spread, whole_number
from jaxfit.batch.querying import query
from jaxfit.batch.setting import Setting
from jaxfit.batch.sharding import take
from jaxfit.interop.aligning import Frame, reorder_axis
from jaxfit.interop.conversion import convert_numbers
from jaxfit.interop.dlpack import needs_gradient, on_host, tensors, through
from jaxfit.interop.labels import Labels
from jaxfit.interop.libraries import adapter, is_lazy, is_tensor, library
from jaxfit.interop.lifting import lift
from jaxfit.interop.queries import align_query
from jaxfit.numerics.floats import AnyArray, divide, namespace, sqrt
from jaxfit.results import tables
from jaxfit.results.display import describe, describe_html
from jaxfit.results.fields import Fields
from jaxfit.results.indexing import Locator, labels_after, plain_index
from jaxfit.results.status import Status, has_curve


def _check_level(level: float) -> None:
    if not isinstance(level, numbers.Real | np.floating) or not 0 < level < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.")


def _read_statuses(keep: Any) -> tuple[int, ...]:
    try:
        return tuple(
            sorted({Status(code).value for code in (keep if np.iterable(keep) else [keep])})
        )
    except ValueError:
        raise ValueError(
            f"keep must list members of jaxfit.Status, such as [Status.UNRESOLVED], not {keep!r}."
        ) from None


def _spread(like: AnyArray, value: AnyArray) -> AnyArray:
    xp = namespace(like, value)
    return xp.broadcast_to(xp.array(value, like.dtype), like.shape)


def _no_band(fit: "Fit") -> tuple[AnyArray, None]:
    return has_curve(fit._outcome.status), None


def _band(level: float, new_sample: bool, weighted: bool, fit: "Fit") -> tuple[AnyArray, Band]:
    """Where an interval is defined, and what it needs."""
    outcome, statistics = fit._outcome, fit._statistics
    noise, defined = statistics.noise()
    unit_sigma = None
    if new_sample:
        mean_weight = divide(outcome.weight_sum, outcome.count.astype(noise.dtype), 1)
        unit_sigma = noise * outcome.weight_root if weighted else noise / sqrt(mean_weight)
    critical = statistics.critical_value(level)
    return defined, Band(outcome.estimate.root, outcome.scale, noise, critical, unit_sigma)


def _fitted(band_of: Callable[["Fit"], tuple[AnyArray, Band | None]], fit: "Fit") -> Fitted:
    outcome, (valid, band) = fit._outcome, band_of(fit)
    fill = _spread(outcome.scale, np.nan)
    if fit._fill is not None:
        valid, fill = valid & fit._is_kept, fit._fill
    return Fitted(outcome.estimate.curve, outcome.anchor, valid, fill, band)


def _param_interval(level: float, fit: "Fit") -> tuple[AnyArray, AnyArray]:
    stderr, defined = fit._statistics.stderr()
    margin = stderr * fit._statistics.critical_value(level)[..., None]
    params, xp = fit._outcome.params, fit._statistics.xp
    margin = xp.where(fit._statistics.detect_roundoff(), xp.maximum(margin, abs(params)), margin)
    return fit._masked(params - margin, defined), fit._masked(params + margin, defined)


class Fit(Fields):
    """The fits of a batch of series. It is immutable, and holds no copy of the data.

    >>> import jaxfit
    >>> fit = jaxfit.fit_line([0, 1, 2, 3], [[1, 3, 5, 7], [0, 1, 2, 9]])
    >>> fit.shape, fit.params.shape
    ((2,), (2, 2))
    >>> fit[0].predict([4, 5])
    array([ 9., 11.])
    """

    def __init__(self, outcome: Outcome, setting: Setting, place: Place, fill: Any = None) -> None:
        vars(self).update(_outcome=outcome, _setting=setting, _place=place, _fill=fill)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A fit is immutable: {name!r} can't be set.")

    def _flatten(self) -> tuple[Any, Setting]:
        children = on_host((self._outcome, self._fill))
        # An eager fit of JAX arrays on the CPU keeps NumPy leaves until they are asked for.
        if self._place.jax and isinstance(self._outcome.status, np.ndarray):
            children = jax.tree.map(self._place.deliver, children)
        return children, self._setting

    @classmethod
    def _unflatten(cls, setting: Setting, children: Any) -> Self:
        outcome, fill = children
        return cls(outcome, setting, Place(isinstance(outcome.status, jax.Array)), fill)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._outcome, self._setting, Place(self._place.jax), self._fill)

    def __repr__(self) -> str:
        return describe(self)

    def _repr_html_(self) -> str:
        return describe_html(self)

    def _relabelled(self, labels: Labels | None) -> Self:
        return type(self)(
            self._outcome, self._setting._replace(labels=labels), self._place, self._fill
        )

    @disable_strict_checks()
    def _on_host(self) -> Self:
        """This fit with NumPy leaves and fields, whichever arrays the caller wants."""
        fit = self.compute()
        outcome, fill = jax.device_get(on_host((fit._outcome, fit._fill)))
        labels = replace(self._labels, kind=None)
        return type(self)(outcome, self._setting._replace(labels=labels), Place(), fill)

    def _settle(self, how: str, options: dict[str, Any]) -> Self:
        if not is_lazy(self._outcome.status):
            return self
        outcome, fill = adapter("dask").settle(how, (self._outcome, self._fill), options)
        return type(self)(outcome, self._setting, self._place, fill)

    def compute(self, **options: Any) -> Self:
        """A lazy fit, carried out and held in memory. `options` are those of `dask.compute`."""
        return self._settle("compute", options)

    def persist(self, **options: Any) -> Self:
        """A lazy fit, carried out and kept in chunks, so that no later field fits them again."""
        return self._settle("persist", options)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("The fit of a single series has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    @disable_strict_checks()
    def __getitem__(self, index: Any) -> Self:
        """The fits of some series, by any NumPy index into the batch."""
        index = on_host(index if isinstance(index, tuple) else (index,))
        index = tuple(plain_index(self._labels, item) for item in index)
        if index and isinstance(index[0], str):
            raise TypeError(
                f"A fit is indexed by position. For a label, write fit.loc[{index[0]!r}], and for"
                f" a field, fit.{index[0]}."
            )
        outcome, fill, rank = self._outcome, self._fill, len(self.shape)
        traced = any(isinstance(i, jax.core.Tracer) for i in index)
        if traced:
            outcome, fill = jax.tree.map(jax.numpy.asarray, on_host((outcome, fill)))
        else:
            np.broadcast_to(0, self.shape)[index]  # JAX would clamp an index that is out of range.
        whole = index if any(i is ... for i in index) else (*index, ...)
        pick = partial(
            jax.tree.map, lambda leaf: take(leaf, (*whole, *[slice(None)] * (leaf.ndim - rank)))
        )
        outcome, fill = through(pick, (outcome, fill))
        # The samples stay before the batch axes that followed them, or those that remain.
        before = rank + 1 + self._setting.axis
        dropped = sum(isinstance(i, numbers.Integral) for i in index[max(before, 0) :])
        axis = min(-1, max(self._setting.axis + dropped, -1 - outcome.status.ndim))
        place = Place(True) if traced else self._place
        labels, shape = self._setting.labels, tuple(outcome.status.shape)
        if labels is not None:
            labels = (
                self._labels.unnamed(shape) if traced else labels_after(self._labels, index, shape)
            )
        return type(self)(outcome, self._setting._replace(axis=axis, labels=labels), place, fill)

    @property
    def loc(self) -> Locator[Self]:
        """`fit.loc[key]` picks series by label: one, a list or a slice, on each axis in turn."""
        return Locator(self)

    @disable_strict_checks()
    def filled(self, value: Any, keep: Iterable[int] | int = ()) -> Self:
        """The same fit, with `value` for every NaN and every float result of a failed series.

        A series has failed unless its status is OK or is listed in `keep`. Filled entries have
        zero gradient. Use this in a loss: a NaN that is masked afterwards still reaches gradients.
        """
        setting = self._setting._replace(kept_statuses=_read_statuses(keep))
        labels = self._labels
        if not is_tensor(value):
            frame = Frame("the fit", labels.indexes, labels.dims, labels.coords)
            value = apply(fill_masked, convert_numbers("value", frame.align_series("value", value)))
        if getattr(value, "shape", None) not in ((), self.shape):
            raise ValueError(f"value must be a scalar, or one for each series: shape {self.shape}.")
        outcome, place = self._outcome, self._place
        if isinstance(value, jax.Array) and library(outcome.status) is None:
            outcome, place = jax.tree.map(jax.numpy.asarray, outcome), place._replace(jax=True)
        value = value if value.ndim else value.reshape((1,) * len(self.shape))
        fill = lift(_spread, len(self.shape), outcome.scale, value)
        return type(self)(outcome, setting, place, fill)

    @disable_strict_checks()
    def _query(
        self, band: Callable[[Any], Any], x: Data, by: Data, derivative: int = 0, **extras: Any
    ) -> Any:
        setting = self._setting
        extras = {name: value for name, value in extras.items() if value is not None}
        aligned = align_query(self._labels, setting, x, by, extras)
        fitted = self._derive(partial(_fitted, band))
        for axis, order in aligned.series_orders.items():
            fitted = jax.tree.map(partial(reorder_axis, axis=axis, order=order), fitted)
        arguments = fitted, aligned.x, aligned.extras
        if not (tensors(fitted) or any(map(needs_gradient, tensors(arguments)))):
            arguments = on_host(arguments)
        results = through(
            partial(query, setting, self._place, derivative, aligned.groups), *arguments
        )
        return (
            tuple(map(aligned.attach_labels, results))
            if isinstance(results, tuple)
            else aligned.attach_labels(results)
        )

    def predict(self, x: Data, derivative: int = 0, *, by: Data | None = None) -> AnyArray:
        """The curve at x, or its derivative with respect to u.

        x broadcasts as in the fit, and its samples lie on the axis where y's did. A scalar gives
        one value for each series, and a ragged list gives a list. After a fit with `by`, giving
        `by` again evaluates each row on the curve of its own key.
        """
        derivative = whole_number("derivative", derivative, 0, 100)
        if derivative and self._setting.kernel.variables is not None:
            raise ValueError("derivative must be 0 for a model of several variables.")
        return self._query(_no_band, x, by, derivative)

    def residuals(self, x: Data, y: Data, *, by: Data | None = None) -> AnyArray:
        """y less the curve at x, with the shape and labels of y."""
        return self._query(_no_band, x, by, y=y)

    def interval(
        self,
        x: Data,
        level: float = 0.95,
        kind: Literal["confidence", "prediction"] = "confidence",
        *,
        weights: Data | None = None,
        sigma: Data | None = None,
        by: Data | None = None,
    ) -> tuple[AnyArray, AnyArray]:
        """`(lower, upper)` for the curve at x, or with `kind="prediction"` for a new sample.

        The new sample has the series' mean weight, unless `weights` or `sigma` is given.
        """
        _check_level(level)
        check_spread(weights, sigma)
        if kind not in ("confidence", "prediction"):
            raise ValueError(f'kind must be "confidence" or "prediction", not {kind!r}.')
        if kind == "confidence" and (weights is not None or sigma is not None):
            raise ValueError('weights and sigma describe a new sample: add kind="prediction".')
        band = partial(_band, level, kind == "prediction", weights is not None)
        lower, upper = self._query(band, x, by, weights=weights, sigma=sigma)
        return lower, upper

    def param_interval(self, level: float = 0.95) -> tuple[AnyArray, AnyArray]:
        """`(lower, upper)` for `params`, each (..., k)."""
        _check_level(level)
        lower, upper = self._derive(partial(_param_interval, level))
        return self._deliver(lower, self._param_axis), self._deliver(upper, self._param_axis)

    def to_pandas(self) -> Any:
        """A DataFrame with one row for each series: parameters, their errors, and statistics."""
        return tables.to_pandas(self)

    def to_xarray(self) -> Any:
        """A Dataset of the fields, which `to_netcdf` can write. A lazy fit stays lazy."""
        return tables.to_xarray(self)

    def plot(
        self,
        x: Data,
        y: Data,
        *,
        by: Data | None = None,
        level: float = 0.95,
        kind: Literal["confidence", "prediction"] = "confidence",
        panels: int = 9,
    ) -> Any:
        """A matplotlib figure of the data, curve, band, breaks and residuals.

        A batch gets a grid of its first `panels` series. `level` and `kind` are those of the band.
        """
        panels = whole_number("panels", panels, 1, 100)
        return adapter("plotting").plot(self, x, y, by, level, kind, panels)
