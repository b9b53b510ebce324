"""Huber's and Tukey's losses for any kernel, by iteratively reweighted least squares.

Each step takes the scale from the median |residual|, weights each sample by ψ(u)/u, and refits.
That can take thousands of steps, so a linear model that is slow under Huber's loss goes on to
Newton's: the weights become ψ'(u), each residual is stretched to keep its pull, and the scale
follows a secant.

Tukey's loss has many minima, so its start is the winner among fits to halves of the samples, each
improved by refitting to the half that lies nearest (Rousseeuw's concentration steps).
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Curve, Estimate, Kernel, Series, Solution
from jaxfit.batch.scheme import Scheme
from jaxfit.noise.quantization import Quantization, detect_quantization
from jaxfit.noise.residuals import fitted, residuals, reweighted
from jaxfit.noise.scale import (
    Resolution,
    bound_scale,
    convert_to_scale,
    count_majority,
    estimate_scale,
    measure_resolution,
    select_rank,
)
from jaxfit.noise.starts import HALVES, despiked, remoteness
from jaxfit.numerics import losses
from jaxfit.numerics.floats import divide
from jaxfit.numerics.implicit import implicit
from jaxfit.numerics.iteration import blank_like, default_tolerance
from jaxfit.numerics.medians import ranked
from jaxfit.numerics.sums import sums
from jaxfit.results.status import Status, has_errors

QUICK_STEPS, STEPS = 40, 1000
"""The most steps at a kernel's first effort, and at any later one."""

CONCENTRATIONS = 4


BOLDEST = 64
"""Newton's step keeps each weight above ψ(u)/u over this, so that no sample leaves the fit."""


class _Pace(NamedTuple):
    """What Newton's steps keep of the last step."""

    boldness: Array
    """From 1, for plain reweighting, to `BOLDEST`."""
    moved: Array
    measured: Array
    """The scale that the residuals gave."""
    change: Array
    """In the scale that was used."""


class _State(NamedTuple):
    solution: Solution
    curve: Array
    """At the samples."""
    resolution: Resolution
    scale: Array
    """Before `bound_scale`."""
    steps: Array
    converged: Array
    pace: _Pace


def _apply_weights(
    loss: str, kernel: Kernel, series: Series, curve: Array, quantization: Quantization
) -> Series:
    scale = estimate_scale(series, kernel.size, curve, quantization, jnp.zeros_like(series.level))
    factors = losses.weight(loss, residuals(series, curve).values / scale.per_sample)
    return reweighted(series, factors, scale.overall)


def _start(kernel: Kernel, series: Series, quantization: Quantization, effort: int) -> _State:
    zero = jnp.zeros_like(series.level)
    unmoved = zero, zero.astype(jnp.int32), zero > 0, _Pace(zero + 1, zero, zero, zero)
    if kernel.convex:
        # With no residuals, the first step is plain least squares.
        solution = blank_like(jax.eval_shape(lambda: kernel.solve(series, effort)), zero)
        return _State(solution, series.read().y, Resolution(zero + 1, zero, zero), *unmoved)
    guess = kernel.guess(series)
    if guess is None:
        solution = kernel.solve(despiked(series), effort)
    else:
        curve = jnp.nan_to_num(fitted(kernel, series, guess), posinf=0, neginf=0)
        solution = kernel.solve(
            _apply_weights("huber", kernel, series, curve, quantization), effort
        )
    curve = fitted(kernel, series, solution.estimate.curve)
    resolution, _ = measure_resolution(series, curve, quantization)
    return _State(solution, curve, resolution, *unmoved)


def _next_scale(old: _State, measured: Array) -> Array:
    """Towards the scale at which the residuals give that same scale back."""
    change = old.pace.change
    slope = jnp.clip(
        divide((measured - old.pace.measured) * jnp.sign(change), jnp.abs(change)), -30, 0.6
    )
    secant = old.scale + (measured - old.scale) / (1 - slope)
    secant = jnp.clip(secant, 0.9 * measured, 1.1 * measured)
    # The scale can cycle between two values, which a mean with the last one ends.
    plain = jnp.where(old.steps > QUICK_STEPS, measured / 2 + old.scale / 2, measured)
    return jnp.where(old.pace.boldness == BOLDEST, secant, plain)


def _settle(
    kernel: Kernel,
    scheme: Scheme,
    series: Series,
    quantization: Quantization,
    effort: int,
    start: _State,
    steps: Array | int,
    half: Array | None = None,
) -> _State:
    """Reweight and refit until the curve stands still.

    If `half` is a number for `remoteness`, or -1 for the half nearest to the curve, these are
    concentration steps instead. They share the loop so that the kernel is compiled once.
    """
    count, dtype = series.count, series.level.dtype
    tolerance = scheme.tolerance or default_tolerance(dtype)

    # Newton's steps cost twice as much, and can unsettle Tukey's loss.
    newton = scheme.loss == "huber" and kernel.convex and effort > 0

    def step(old: _State) -> _State:
        magnitudes = residuals(series, old.curve).magnitudes
        rank = select_rank(series, kernel.size)
        if half is not None:
            chosen = (old.steps == 0) & (half >= 0) & (half < HALVES)
            magnitudes = jnp.where(chosen, remoteness(series, half), magnitudes)
            rank = jnp.where(half < HALVES, count_majority(series, kernel.size), rank)
        lower, upper = ranked(magnitudes, rank, old.scale * losses.NORMAL_MEDIAN)
        measured = convert_to_scale(series, kernel.size, lower, upper)
        unbounded = _next_scale(old, measured)
        scale, sample_scales = bound_scale(series, old.curve, unbounded, old.resolution)
        u = magnitudes * (1 / sample_scales)
        factors, shift = losses.weight(scheme.loss, u), None
        if newton:
            stiff = jnp.maximum(losses.stiffness(scheme.loss, u), factors / old.pace.boldness)
            stretch = jnp.where(old.pace.boldness > 1, divide(factors, stiff, 1) - 1, 0)
            factors, shift = stiff, (series.read().y - old.curve) * stretch
        if half is not None:
            factors = jnp.where(half < HALVES, (magnitudes <= lower).astype(dtype), factors)

        solution = kernel.refit(reweighted(series, factors, scale, shift), old.solution, effort)
        curve = fitted(kernel, series, solution.estimate.curve)
        weights = series.read().weights
        movement = weights * ((curve - old.curve) * (1 / scale)) ** 2
        resolution, (moved,) = measure_resolution(series, curve, quantization, movement)
        # Weights that depend on roundoff can amplify it into a cycle, which a long run accepts.
        roundoff = old.resolution.roundoff * jnp.clip(old.steps.astype(dtype) / 100, 1, 8)
        converged = moved <= tolerance**2 + count.astype(dtype) * (2 * roundoff / scale) ** 2
        converged &= old.steps > 0
        nearing = (old.steps > 0) & (moved < 4) & ((moved < old.pace.moved) | (moved < 0.01))
        # They can cycle where plain steps don't, so the two take turns.
        nearing &= newton & (old.steps % 100 < 60)
        boldness = jnp.where(nearing, jnp.minimum(8 * old.pace.boldness, BOLDEST), 1)
        new = _State(
            solution=solution,
            curve=curve,
            resolution=resolution,
            scale=unbounded,
            steps=old.steps + 1,
            converged=converged | jnp.isnan(moved),
            pace=_Pace(
                boldness, jnp.where(old.steps > 0, moved, jnp.inf), measured, unbounded - old.scale
            ),
        )
        return jax.tree.map(lambda a, b: a.astype(b.dtype), new, old)

    def unfinished(state: _State) -> Array:
        return ~state.converged & (state.steps < steps) & (count >= kernel.size)

    return lax.while_loop(unfinished, step, start)


def _best_of_halves(
    kernel: Kernel,
    scheme: Scheme,
    series: Series,
    quantization: Quantization,
    effort: int,
    start: _State,
    steps: int,
) -> _State:
    """Turn 0 is the start itself, then come the halves, and the last turn settles the winner."""
    last = 2 + (0 if kernel.local else HALVES)
    spare = jnp.maximum(series.count - kernel.size, 1).astype(series.level.dtype)

    def turn(i: Array, best: _State) -> _State:
        own = jnp.where(i == 0, int(kernel.convex), jnp.where(i == last, steps, CONCENTRATIONS))
        begin = best._replace(steps=start.steps, converged=start.converged)
        half = jnp.where(i == last, HALVES, i - 2)
        new = _settle(kernel, scheme, series, quantization, effort, begin, own, half)

        values, magnitudes = residuals(series, new.curve)
        middle, _ = ranked(magnitudes, count_majority(series, kernel.size), new.scale)
        # A few samples can lie close to a curve by luck, which Rousseeuw's factor allows for.
        new = new._replace(scale=middle * (1 + 5 / spare) / losses.NORMAL_MEDIAN)
        scale = jnp.fmin(
            *(bound_scale(series, s.curve, s.scale, s.resolution).per_sample for s in (new, best))
        )
        # At a common scale the loss counts outliers, so a curve gains nothing by ignoring a peak.
        loss, rival = sums(
            losses.bisquare(values / scale),
            losses.bisquare(residuals(series, best.curve).values / scale),
        )
        wins = (i == 0) | (i == last) | (loss < rival - 0.5) | jnp.isnan(rival)
        return jax.tree.map(partial(jnp.where, wins), new, best)

    return lax.fori_loop(0, last + 1, turn, start)


def solve(kernel: Kernel, scheme: Scheme, series: Series, effort: int) -> tuple[Solution, Array]:
    """The solution for the final weights, and about the scale of its residuals.

    That is 0 if quantization may affect it, which makes `assess` detect the quantization again.
    """
    steps = scheme.max_steps or STEPS
    steps = min(steps, QUICK_STEPS) if effort == 0 < kernel.efforts - 1 else steps
    quantization = detect_quantization(series)
    start = _start(kernel, series, quantization, effort)
    if scheme.loss == "tukey":
        end = _best_of_halves(kernel, scheme, series, quantization, effort, start, steps)
    else:
        end = _settle(kernel, scheme, series, quantization, effort, start, steps)

    first, status = start.solution.status, end.solution.status
    status = jnp.where(has_errors(status) & ~end.converged, Status.NOT_CONVERGED.value, status)
    refused = (first == Status.INVALID_INPUT.value) | (first == Status.TOO_FEW_POINTS.value)
    unfinished = start.solution.unfinished | end.solution.unfinished | ~end.converged
    solution = end.solution._replace(
        status=jnp.where(refused, first, status), unfinished=unfinished
    )
    # The root of a weight is below 2.
    quantized = (2 * quantization.min_scale > end.scale) | (quantization.ambiguous_step > 0)
    return solution, jnp.where(quantized, 0, end.scale)


def follow(kernel: Kernel, scheme: Scheme, series: Series, found: Solution) -> Estimate:
    """The solution is a fixed point of one step, scale included, so has that one's derivatives."""
    coefficients, basis = found.estimate.curve
    basis, quantization = kernel.moving_basis(series, basis), detect_quantization(series)

    def step(coefficients: Array) -> Estimate:
        curve = fitted(kernel, series, Curve(coefficients, basis))
        weighted = _apply_weights(scheme.loss, kernel, series, curve, quantization)
        return kernel.follow(weighted, found)

    return step(implicit(lambda c: c - step(c).curve.coefficients, coefficients))
