"""The statistics that follow from a fit, each written once for NumPy and JAX.

Every function returns a value that is safe to differentiate, and where it is defined.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.columns import Column, compact
from jaxfit.batch.dispatch import Place, run
from jaxfit.batch.fitting import Outcome
from jaxfit.batch.kernel import Estimate, Form
from jaxfit.batch.setting import Setting
from jaxfit.batch.task import Task
from jaxfit.numerics import distributions
from jaxfit.numerics.floats import AnyArray, divide, namespace, sqrt
from jaxfit.numerics.matrices import norm, product
from jaxfit.results.status import Status, has_curve, has_errors

Defined = tuple[AnyArray, AnyArray]
"""A value, and a mask over its leading axes of where it is defined."""


@dataclass(frozen=True)
class _Covariance(Task):
    kernel: Form

    def cost(self, stage: None, length: int) -> int:
        return len(self.kernel.names) ** 2

    def __call__(self, stage: None, arguments: tuple[Estimate, Array, Array]) -> tuple[Array, None]:
        estimate, zero, noise = arguments
        root = self.kernel.parameter_root(estimate._replace(root=estimate.root * noise), zero)
        return self.summarize_root(root), None

    def summarize_root(self, root: Array) -> Array:
        return product(root, root.T)


@dataclass(frozen=True)
class _StandardErrors(_Covariance):
    def summarize_root(self, root: Array) -> Array:
        return norm(root)


@dataclass(frozen=True)
class _Student(Task):
    function: Any

    def __call__(self, stage: None, arguments: tuple[Array, Array]) -> tuple[Array, None]:
        return self.function(*jnp.broadcast_arrays(*arguments)), None


def _each_series(task: Task, batch: tuple[int, ...], *arguments: Any) -> AnyArray:
    place = Place.of(*jax.tree.leaves(arguments))
    columns = jax.tree.map(lambda a: Column(a, len(batch), a.dtype), arguments)
    return run(task, columns, batch, place._replace(traced=place.jax), None)


class Statistics:
    def __init__(self, outcome: Outcome, setting: Setting) -> None:
        self.setting = setting
        rank = outcome.status.ndim
        self.outcome = outcome._replace(
            status=compact(outcome.status, rank), undetermined=compact(outcome.undetermined, rank)
        )
        self.xp = namespace(outcome.status)
        self.dtype = outcome.scale.dtype

    def of_kernel(self, name: str) -> Any:
        """A fact about the model, which in a selection is each series' own."""
        if name == "centred":
            return self.setting.kernel.spans_constant(self.outcome.estimate.curve)
        return getattr(self.setting.kernel, name)

    @cached_property
    def dof(self) -> AnyArray:
        return self.xp.maximum(self.outcome.count - self.of_kernel("size"), 0)

    @property
    def squares(self) -> AnyArray:
        """The scaled sum of squares that estimates the noise."""
        misfit = self.outcome.misfit
        return self.outcome.estimate.sse if misfit is None else misfit.squares

    @cached_property
    def _fitted(self) -> AnyArray:
        return has_curve(self.outcome.status)

    @property
    def _root_scale(self) -> AnyArray:
        """What takes the square root of a scaled sum of squares to the user's units."""
        return self.outcome.scale * self.outcome.weight_root

    def _variance(self, squares: AnyArray | None = None) -> Defined:
        squares = self.outcome.estimate.sse if squares is None else squares
        dof = self.xp.maximum(self.dof, 1).astype(self.dtype)
        return squares / dof, self._fitted & (self.dof > 0)

    def _unscaled(self, squares: AnyArray) -> AnyArray:
        return squares * self._root_scale * self._root_scale

    def noise(self) -> Defined:
        """The standard deviation of a sample whose scaled weight is 1."""
        status = self.outcome.status
        determined, imprecise = has_errors(status), status == Status.PRECISION_LOSS.value
        if self.xp is not np or imprecise.any():
            determined = determined | (imprecise & (self.outcome.errors >= 0).any(axis=-1))
        determined = determined & (self.of_kernel("optimal") > 0)
        if self.setting.absolute:
            return 1 / self.outcome.weight_root, determined
        variance, defined = self._variance(self.squares)
        return sqrt(variance) * self.outcome.scale, determined & defined

    def params(self) -> Defined:
        return self.outcome.params, self._fitted[..., None] & ~self.outcome.undetermined

    def stderr(self) -> Defined:
        _, defined = self.noise()
        held = self.outcome.held
        defined = defined[..., None] if held is None else defined[..., None] & ~held
        return self.outcome.errors, defined

    def covariance(self) -> Defined:
        noise = self.noise()[0] / self.outcome.scale
        task = _Covariance(self.setting.kernel)
        covariance = _each_series(
            task, noise.shape, self.outcome.estimate, self.outcome.zero, noise
        )
        each = self.stderr()[1]
        defined = each[..., None] & each[..., None, :]
        fixed = self.setting.kernel.get_fixed_mask(self.outcome.estimate.curve)
        if isinstance(fixed, np.ndarray) and not fixed.any():
            return covariance, defined
        is_zero = (fixed[..., None] | fixed[..., None, :]) & self._fitted[..., None, None]
        return self.xp.where(is_zero, 0, covariance), defined | is_zero

    def _student_dof(self) -> AnyArray:
        dof = self.xp.maximum(self.dof, 1).astype(self.dtype)
        return dof + math.inf if self.setting.absolute else dof

    def is_exact(self) -> AnyArray:
        """Whether the residuals are no more than the rounding of y, and of the fit."""
        return self.squares <= self._roundoff_squares

    @property
    def _roundoff_squares(self) -> AnyArray:
        outcome, eps = self.outcome, float(np.finfo(self.dtype).eps)
        spread = 0 if self.setting.scheme.robust else outcome.estimate.sst
        return (32 * eps) ** 2 * spread + (8 * eps) ** 2 * outcome.weight_sum * outcome.level**2

    def detect_roundoff(self) -> AnyArray:
        """Which parameters of an exact fit are 0 but for rounding errors.

        Those errors, unlike noise, need not average out, so a standard error understates them.
        """
        outcome, is_exact = self.outcome, (self.is_exact() & self._fitted)[..., None]
        if self.xp is np and not is_exact.any():
            return is_exact
        estimate, noise = outcome.estimate, sqrt(self._roundoff_squares) / 4
        if outcome.misfit is not None and outcome.misfit.root is not None:
            estimate = estimate._replace(root=outcome.misfit.root)
        task = _StandardErrors(self.setting.kernel)
        bounds = _each_series(task, noise.shape, estimate, outcome.zero, noise)
        return is_exact & (abs(outcome.params) <= bounds)

    def p_values(self) -> Defined:
        stderr, defined = self.stderr()
        params, dof = self.outcome.params, self._student_dof()
        t = self.xp.where(self.detect_roundoff(), 0, divide(params, stderr, math.inf))
        p = _each_series(_Student(distributions.tails), dof.shape, t, dof)
        return p, defined & ((stderr > 0) | ((stderr == 0) & (params != 0)))

    def critical_value(self, level: float) -> AnyArray:
        """The half-width of an interval, in standard errors."""
        dof = self._student_dof()
        back: Any = ...
        if self.xp is np:
            alike = dof.size and dof.min() == dof.max()
            dof, back = np.unique(dof.flat[:1] if alike else dof, return_inverse=True)
        outside = self.xp.full_like(dof, 1 - level)
        critical = _each_series(_Student(distributions.critical_value), dof.shape, outside, dof)
        critical, shape = critical[back], self.outcome.count.shape
        return self.xp.broadcast_to(critical.reshape(shape if critical.size != 1 else ()), shape)

    def sse(self) -> Defined:
        return self._unscaled(self.outcome.estimate.sse), self._fitted

    def sst(self) -> Defined:
        return self._unscaled(self.outcome.estimate.sst), self._fitted

    def ssr(self) -> Defined:
        return self._unscaled(self.outcome.estimate.sst - self.outcome.estimate.sse), self._fitted

    def r2(self) -> Defined:
        _, _, sse, sst = self.outcome.estimate
        return 1 - divide(sse, sst), self._fitted & (sst > 0)

    def adjusted_r2(self) -> Defined:
        variance, defined = self._variance()
        sst = self.outcome.estimate.sst
        total_dof = (self.outcome.count - self.of_kernel("centred")).astype(self.dtype)
        return 1 - divide(variance * total_dof, sst), defined & (sst > 0)

    def rmse(self) -> Defined:
        mean_square = divide(self.outcome.estimate.sse, self.outcome.weight_sum)
        return sqrt(mean_square) * self.outcome.scale, self._fitted

    def residual_std(self) -> Defined:
        variance, defined = self._variance()
        return sqrt(variance) * self._root_scale, defined

    def reduced_chi2(self) -> Defined:
        variance, defined = self._variance(self.squares if self.setting.scheme.counts else None)
        return self._unscaled(variance), defined

    def information(self, bayesian: bool) -> Defined:
        """-2·log(likelihood), plus a charge for each parameter."""
        outcome, xp = self.outcome, self.xp
        n, squares = xp.maximum(outcome.count, 1).astype(self.dtype), self.squares
        parameters = xp.asarray(self.of_kernel("complexity" if bayesian else "size"), self.dtype)
        charge = parameters * (xp.log(n) if bayesian else 2)
        if outcome.misfit is not None and outcome.misfit.deviance is not None:
            return outcome.misfit.deviance * outcome.weight_root**2 + charge, self._fitted
        if self.setting.absolute:
            misfit = self._unscaled(squares) - 2 * n * xp.log(outcome.weight_root)
            defined = self._fitted
        else:
            log_variance = xp.log(xp.where(squares > 0, squares, 1) / n) + 2 * xp.log(outcome.scale)
            misfit = xp.where(squares > 0, n * (log_variance + 1), -math.inf)
            defined = self._fitted & (self.dof > 0)
        return misfit + n * math.log(2 * math.pi) - outcome.log_weight_sum + charge, defined
