"""The fit of one series from its raw samples: cleaning, a kernel, and what all models report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.cleaning import Axis, Raw, Survey, clean, was_complete
from jaxfit.batch.kernel import Estimate, Kernel, Series, Solution
from jaxfit.batch.precision import choose_probe_noise, detect_out_of_range, guarantee_range
from jaxfit.batch.scheme import Scheme
from jaxfit.batch.task import Task
from jaxfit.noise import reweighting
from jaxfit.noise.errors import Misfit, assess, noise_of
from jaxfit.noise.residuals import on_median_level
from jaxfit.numerics.floats import settled
from jaxfit.numerics.matrices import each, norm
from jaxfit.numerics.sums import once, sums
from jaxfit.results.status import Status, has_curve, has_errors


class Outcome(NamedTuple):
    """All that a result keeps of a series. Failures are masked when a field is read."""

    status: Any
    count: Any  # type: ignore[assignment]
    params: Any
    errors: Any
    """The standard errors."""
    undetermined: Any
    held: Any
    estimate: Estimate
    misfit: Misfit | None
    """None for least squares with independent errors."""
    level: Any
    scale: Any
    weight_root: Any
    weight_sum: Any
    """Of the scaled weights, as is `log_weight_sum`."""
    log_weight_sum: Any
    zero: Any
    anchor: Any
    origin: Any


class Stage(NamedTuple):
    effort: int
    complete: bool
    """Whether to assume that y has no gaps."""


@dataclass(frozen=True)
class Fitting(Task):
    kernel: Kernel
    axis: Axis
    scheme: Scheme

    reassociate = True

    def stages(self, shared: Raw) -> Sequence[Stage]:
        stages = [Stage(effort, False) for effort in range(self.kernel.efforts)]
        design = jax.tree.leaves(
            [shared.x, shared.weights, shared.sigma, shared.where, shared.marks]
        )
        shares = self.kernel.shares and all(design) and not (shared.y or self.scheme.robust)
        return [Stage(0, True), *stages] if shares else stages

    def cost(self, stage: Stage, length: int) -> int:
        more = 0 if self.scheme == Scheme() else 4 + self.kernel.size
        if stage.complete:
            # The basis and its matrices are held once for the block.
            return 2 + 8 * self.kernel.size // length + more
        return self.kernel.cost(stage.effort, length) + more

    def skips(self, stage: Stage, preview: Raw) -> bool:
        if not stage.complete:
            return False
        gaps = np.ma.filled(preview.y != preview.y, True)
        return bool(gaps.any(axis=-1).mean() > 0.5)

    def __call__(self, stage: Stage, arguments: Raw) -> tuple[Outcome, Array]:
        series, survey = self._clean(arguments, stage.complete)
        if self.scheme.robust:
            solution, spread = reweighting.solve(self.kernel, self.scheme, series, stage.effort)
        else:
            solution, spread = self.kernel.solve(series, stage.effort), None
        too_few = series.count < self.kernel.size
        invalid = survey.invalid | (solution.status == Status.INVALID_INPUT.value)
        status = jnp.where(too_few, Status.TOO_FEW_POINTS.value, solution.status)
        status = jnp.where(invalid, Status.INVALID_INPUT.value, status).astype(jnp.int32)
        unfinished = solution.unfinished & ~(too_few | invalid)
        outcome, noise = self._outcome(series, survey, solution._replace(status=status), spread)
        unresolved = (survey.resolution.insufficient & has_curve(status)) | (
            survey.resolution.collapsed & (status == Status.SINGULAR.value)
        )
        if stage.complete:
            unfinished |= ~was_complete(series, solution.estimate.sst)
        if screened := self._screen_range(stage, series, outcome.estimate, noise):
            errors, in_range = screened
            unfinished |= unresolved | (~in_range & has_errors(status))
            return outcome._replace(errors=errors), unfinished

        errors, out_of_range = self._check_range(series, outcome, noise)
        imprecise = unresolved | (out_of_range & has_errors(status))
        # The new status hides whether the fit has an optimum, so its errors must show that.
        undefined = once(jnp.where(unresolved & ~has_errors(status), jnp.nan, 0 * series.scale))
        return outcome._replace(
            status=jnp.where(imprecise, Status.PRECISION_LOSS.value, status),
            errors=each(lambda entry: entry + undefined, errors),
        ), unfinished

    def follow(self, arguments: Raw, outputs: Outcome) -> Outcome:
        series, survey = self._clean(arguments, scale=outputs.scale)
        estimate = outputs.estimate
        if outputs.misfit is not None:
            estimate = estimate._replace(root=outputs.misfit.root)
        found = Solution(
            estimate, outputs.status, outputs.undetermined, jnp.array(False), outputs.held
        )
        if self.scheme.robust:
            estimate = reweighting.follow(self.kernel, self.scheme, series, found)
        else:
            estimate = self.kernel.follow(series, found)
        outcome, noise = self._outcome(series, survey, found._replace(estimate=estimate))
        return outcome._replace(errors=self._compute_errors(series, outcome.estimate, noise))

    def differentiable(self, outputs: Outcome) -> Array:
        return has_errors(outputs.status)

    def _clean(
        self, raw: Raw, complete: bool = False, scale: Array | None = None
    ) -> tuple[Series, Survey]:
        series, survey = clean(raw, self.axis, complete, scale)
        if self.scheme.counts:
            series = series._replace(noise=1 / (series.scale * survey.weight_root))
        return on_median_level(series) if self.scheme.robust else series, survey

    def _compute_errors(self, series: Series, estimate: Estimate, noise: Array) -> Array:
        scaled = estimate._replace(root=each(lambda entry: settled(entry * noise), estimate.root))
        return norm(self.kernel.parameter_root(scaled, series.zero))

    def _screen_range(
        self, stage: Stage, series: Series, estimate: Estimate, noise: Array
    ) -> tuple[Array, Array] | None:
        """The standard errors, and whether the results are certainly in range.

        None unless there is a cheap test of that, and a next stage for the series that fail it.
        """
        if stage.complete:
            # One root serves all series.
            unit_errors = norm(self.kernel.parameter_root(estimate, series.zero))
            errors, bounds = unit_errors * noise, (unit_errors.min(), unit_errors.max())
        else:
            is_last = stage.effort == self.kernel.efforts - 1
            if is_last or (kernel_bounds := self.kernel.bound_unit_errors(series)) is None:
                return None
            errors, bounds = self._compute_errors(series, estimate, noise), kernel_bounds
        square_sum, precision = estimate.sst + series.level**2, self.axis.precision
        return errors, guarantee_range(precision, bounds, series.scale, square_sum, series.noise)

    def _check_range(self, series: Series, outcome: Outcome, noise: Array) -> tuple[Array, Array]:
        """The standard errors, and whether they or the parameters are out of range."""
        estimate, precision = outcome.estimate, self.axis.precision
        # Errors are linear in the noise, so they can be evaluated at another and then scaled.
        probe = choose_probe_noise(precision, noise, series.scale)
        ratio = once(jnp.where(probe > noise, noise / probe, 1))
        probe_errors = each(once, self._compute_errors(series, estimate, probe))
        errors = each(lambda entry: jnp.where(ratio > 0, settled(entry) * ratio, 0), probe_errors)
        if outcome.misfit is not None:
            # A sandwich estimate can be exactly 0, which is no underflow.
            plain = self._compute_errors(series, estimate._replace(root=outcome.misfit.root), probe)
            probe_errors = jnp.maximum(probe_errors, plain)
        noise = noise if self.kernel.optimal else jnp.zeros_like(noise)
        out_of_range = detect_out_of_range(
            precision, outcome.params, probe_errors, probe, noise, series.scale, outcome.held
        )
        return errors, out_of_range & (estimate.sst + jnp.abs(series.level) > 0)

    def _outcome(
        self, series: Series, survey: Survey, solution: Solution, spread: Array | None = None
    ) -> tuple[Outcome, Array]:
        """The outcome without its `errors`, and the noise in `Samples.y` to compute those for."""
        estimate, misfit = solution.estimate, None
        if self.scheme != Scheme():
            guess = jnp.zeros_like(series.level) if spread is None else spread
            estimate, misfit = assess(self.kernel, self.scheme, series, estimate, guess)
        weight_sum, log_weight_sum = series.count.astype(series.scale.dtype), 0 * survey.weight_root
        if series.weighted:
            weights = series.read().weights
            weight_sum, log_weight_sum = sums(weights, jnp.log(jnp.where(weights > 0, weights, 1)))
        noise = noise_of(self.kernel, series, estimate.sse if misfit is None else misfit.squares)
        estimate = self.kernel.widened(series, estimate, noise)
        estimate = self.kernel.center_total_squares(series, estimate)
        outcome = Outcome(
            status=solution.status,
            count=series.count,
            params=self.kernel.parameters(estimate.curve, series.zero),
            errors=None,
            undetermined=solution.undetermined,
            held=solution.held,
            estimate=estimate,
            misfit=misfit,
            level=series.level,
            scale=series.scale,
            weight_root=survey.weight_root,
            weight_sum=weight_sum,
            log_weight_sum=log_weight_sum,
            zero=series.zero,
            anchor=survey.anchor,
            origin=survey.origin,
        )
        return outcome, noise
