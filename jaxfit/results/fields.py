"""The fields that every result has."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import jax
import numpy as np

from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.batch.dispatch import Place
from jaxfit.batch.fitting import Outcome
from jaxfit.batch.setting import Setting
from jaxfit.interop.dlpack import through
from jaxfit.interop.labels import Dimension, Labels, copy_index
from jaxfit.interop.libraries import is_lazy, is_tensor, library
from jaxfit.interop.lifting import lift
from jaxfit.numerics.floats import AnyArray, namespace
from jaxfit.results.statistics import Defined, Statistics
from jaxfit.results.status import Status


def _handed_over(setting: Setting, place: Place, value: AnyArray) -> AnyArray:
    # A copy, so that what the caller does to it can't change the fit.
    value = np.array(value) if isinstance(value, np.ndarray) else value
    return setting.deliver(value, place)


def _field(statistic: Callable[[Statistics], Defined], part: Any, fit: "Fields") -> AnyArray:
    with np.errstate(over="ignore", invalid="ignore"):
        value = fit._masked(*statistic(fit._statistics))
    large = part is None and isinstance(value, np.ndarray) and value.size > 10_000
    if large and value.flags.owndata and all(value is not a for a in jax.tree.leaves(fit._outcome)):
        return fit._setting.deliver(value, fit._place)
    return _handed_over(fit._setting, fit._place, value if part is None else value[..., part])


def _of_rebuilt(
    function: Callable[[Any], Any],
    cls: Any,
    setting: Setting,
    place: Place,
    outcome: Any,
    fill: Any,
) -> Any:
    return function(cls(outcome, setting, place, fill))


def _origin(fit: "Fields") -> AnyArray:
    parts, clock = fit._outcome.origin, fit._setting.clock
    if clock.dtype is not None:
        return clock.times(parts)[()]
    origin = (parts[..., 0] + parts[..., 1]) + parts[..., 2]
    return fit._place.deliver(fit._masked(origin, fit._outcome.count >= 0))


class Fields:
    """Each field leads with the batch shape, is computed when it is read, and is NaN for a series
    that doesn't define it."""

    _outcome: Outcome
    _setting: Setting
    _place: Place
    _fill: AnyArray | None

    _parameter_fields: tuple[str, ...] = ()
    """The named results that are parts of `params` or `stderr`. `to_xarray` holds them."""
    _derived_fields: tuple[str, ...] = ()
    """The other named results, which `to_pandas` holds as well."""

    @cached_property
    def _statistics(self) -> Statistics:
        return Statistics(self._outcome, self._setting)

    def _masked(self, value: AnyArray, defined: AnyArray) -> AnyArray:
        def spread(array: AnyArray) -> AnyArray:
            return array.reshape(array.shape + (1,) * (value.ndim - array.ndim))

        xp = namespace(value, self._fill)
        if xp is not np or not defined.all():
            value = xp.where(spread(defined), value, np.nan)
        if self._fill is not None:
            value = xp.where(spread(self._is_kept) & ~xp.isnan(value), value, spread(self._fill))
        return value

    @property
    def _is_kept(self) -> AnyArray:
        """The series whose values `filled` keeps."""
        codes = Status.OK.value, *self._setting.kept_statuses
        return reduce(operator.or_, (self._outcome.status == code for code in codes))

    @property
    def _labels(self) -> Labels:
        return (self._setting.labels or Labels((), ())).for_shape(self.shape)

    def _derive(self, function: Callable[[Any], Any], smooth: bool = True) -> Any:
        """`function` of this fit, which it sees with NumPy or JAX leaves, whatever they are here.

        It must reach the fit only through its argument. Its outputs lead with the batch shape.
        """
        if isinstance(self._outcome.status, np.ndarray) and self._fill is None:
            return function(self)
        with disable_strict_checks():
            if library(self._outcome.status) is None and library(self._fill) is None:
                return function(self)
            bare = self._setting._replace(labels=None)
            rebuilt = partial(_of_rebuilt, function, type(self), bare, self._place)
            return lift(rebuilt, len(self.shape), self._outcome, self._fill, smooth=smooth)

    def _read(
        self,
        statistic: Callable[[Statistics], Defined],
        part: Any = None,
        axes: Sequence[Dimension] = (),
    ) -> AnyArray:
        """A statistic, or a part of its last axis, as the kind of array that the caller gave.

        `statistic` must reach the fit only through its argument. `axes` follow the batch's.
        """
        return self._label(self._derive(partial(_field, statistic, part)), axes)

    def _last_or_zero(self, fitted: bool) -> AnyArray:
        """A constant term, which is the last parameter if it was fitted at all."""
        if fitted:
            return self._read(Statistics.params, -1)
        return self._read(lambda statistics: (0 * statistics.outcome.scale, statistics.sse()[1]))

    def _deliver(self, value: AnyArray, axes: Sequence[Dimension] = ()) -> AnyArray:
        """An array that was computed from the leaves, as the kind that the caller gave."""
        if not is_lazy(value):
            value = through(partial(_handed_over, self._setting, self._place), value)
        return self._label(value, axes)

    def _label(self, value: AnyArray, axes: Sequence[Dimension] = ()) -> AnyArray:
        if self._setting.labels is None or isinstance(value, jax.core.Tracer) or is_tensor(value):
            return value
        return self._labels.wrap(value, axes)

    @property
    def _param_axis(self) -> list[Dimension]:
        return [Dimension("param", self.param_names)]

    @property
    def labels(self) -> Any:
        """What the series are called: the keys of `by`, or a table's columns; else None.

        For a DataArray with several other dimensions it is a dict, with an index for each.
        """
        labels = self._labels
        if labels.rows is None and labels.dims is not None and len(labels.dims) > 1:
            return dict(zip(labels.dims, map(copy_index, labels.indexes), strict=True))
        return copy_index(labels.indexes[0]) if labels.indexes else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape: y's, without its axis of samples."""
        return tuple(self._outcome.status.shape)

    @property
    def param_names(self) -> tuple[str, ...]:
        """The k names of `params`."""
        names, labels = self._setting.kernel.names, self._setting.labels
        if labels is None or labels.variables is None:
            return names
        own = [str(name) for name in labels.variables]
        # A table with numbered columns has no names to lend, and names must not repeat.
        named = (*own, *names[len(own) :])
        return (
            named
            if labels.variables.dtype.kind not in "iu" and len(set(named)) == len(named)
            else names
        )

    @property
    def params(self) -> AnyArray:
        """All parameters, (..., k)."""
        return self._read(Statistics.params, axes=self._param_axis)

    @property
    def stderr(self) -> AnyArray:
        """The standard errors of `params`, (..., k)."""
        return self._read(Statistics.stderr, axes=self._param_axis)

    @property
    def covariance(self) -> AnyArray:
        """The covariance of `params`, (..., k, k)."""
        axes = [*self._param_axis, Dimension("param_2", self.param_names)]
        return self._read(Statistics.covariance, axes=axes)

    @property
    def p_values(self) -> AnyArray:
        """Two-sided p-values against each parameter being 0, (..., k)."""
        return self._read(Statistics.p_values, axes=self._param_axis)

    @property
    def count(self) -> AnyArray:
        """The number of samples used."""
        return self._deliver(self._outcome.count)

    @property
    def dof(self) -> AnyArray:
        """`count` less the number of free parameters, and not below 0."""
        return self._deliver(self._derive(lambda fit: fit._statistics.dof))

    @property
    def sse(self) -> AnyArray:
        """Σ weight·residual²."""
        return self._read(Statistics.sse)

    @property
    def sst(self) -> AnyArray:
        """Σ weight·(y - weighted mean)²; about zero if the predictors span no constant."""
        return self._read(Statistics.sst)

    @property
    def ssr(self) -> AnyArray:
        """`sst - sse`."""
        return self._read(Statistics.ssr)

    @property
    def r2(self) -> AnyArray:
        """1 - sse/sst; NaN for constant y."""
        return self._read(Statistics.r2)

    @property
    def adjusted_r2(self) -> AnyArray:
        """1 - (1 - r2)·(count - 1)/dof, with count for count - 1 if `sst` is about zero."""
        return self._read(Statistics.adjusted_r2)

    @property
    def rmse(self) -> AnyArray:
        """sqrt(sse / Σ weight)."""
        return self._read(Statistics.rmse)

    @property
    def residual_std(self) -> AnyArray:
        """sqrt(sse / dof)."""
        return self._read(Statistics.residual_std)

    @property
    def reduced_chi2(self) -> AnyArray:
        """sse / dof, which is near 1 for a good fit with the right `sigma`."""
        return self._read(Statistics.reduced_chi2)

    @property
    def aic(self) -> AnyArray:
        """Akaike's information criterion."""
        return self._read(lambda statistics: statistics.information(bayesian=False))

    @property
    def bic(self) -> AnyArray:
        """The Bayesian information criterion."""
        return self._read(lambda statistics: statistics.information(bayesian=True))

    @property
    def status(self) -> AnyArray:
        """An int32 code from `jaxfit.Status`."""
        return self._deliver(self._outcome.status)

    @property
    def ok(self) -> AnyArray:
        """`status == Status.OK`."""
        return self._deliver(self._derive(lambda fit: fit._outcome.status == Status.OK.value))

    @property
    def origin(self) -> AnyArray:
        """The x at which u = 0. For dates it is dates, which can't be read under `jit`."""
        return self._label(self._derive(_origin, smooth=self.unit is None))

    @property
    def unit(self) -> str | None:
        """One unit of u, if x held dates or durations."""
        return self._setting.clock.unit
