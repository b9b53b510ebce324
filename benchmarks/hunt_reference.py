"""How far a fit is from the optimum in extended precision, against what rounding allows.

A backward-stable solve moves the curve by about eps·(‖y‖ + ‖|J|·|p|‖ + ‖|J⁺ᵀ|·|Jᵀ|·|r|‖), in the
weighted norm. A fit may be `SLACK` times that from the optimum, and if it iterates, `SLACK` times
its tolerance as well.
"""

from typing import NamedTuple

import numpy as np
from hunt_cases import WIDE

from jaxfit import Status

SLACK = 50


def length(values):
    return np.sqrt(np.sum(values * values, axis=-1))


def orthonormal(columns):
    """Q as (series, k, n), and R⁻¹, by Gram-Schmidt twice."""
    k = len(columns)
    q, inverse = np.stack(columns, axis=1), np.zeros((len(columns[0]), k, k), WIDE) + np.eye(k)
    for j in range(k):
        for _ in range(2 if j else 0):
            overlap = np.einsum("skn,sn->sk", q[:, :j], q[:, j])
            q[:, j] -= np.einsum("sk,skn->sn", overlap, q[:, :j])
            inverse[:, :, j] -= np.einsum("sk,sik->si", overlap, inverse[:, :, :j])
        size = length(q[:, j])[:, None]
        q[:, j] /= size
        inverse[:, :, j] /= size
    return q, inverse


class Optimum(NamedTuple):
    parameters: np.ndarray
    curve: np.ndarray
    root: np.ndarray
    """Of the parameters' covariance, for unit noise."""
    rounding: np.ndarray
    """How far a relative error of 1 in every term could move the curve."""
    effects: np.ndarray
    """The length of each column of the Jacobian."""

    @property
    def condition(self):
        return length(length(self.root) * self.effects)


def polish(case, t, y, weights, parameters):
    """One Gauss-Newton step, which is exact for what the curve is linear in."""
    curve, jacobian = case.formula(t, parameters)
    root, k, jacobian = np.sqrt(weights), len(jacobian), np.stack(jacobian)
    columns = jacobian * root
    q, inverse = orthonormal(columns)
    step = np.einsum("sik,sk->si", inverse, np.einsum("skn,sn->sk", q, (y - curve) * root))
    curve = curve + np.einsum("ksn,sk->sn", jacobian, step)
    parameters = np.hstack([parameters[:, :k] + step, parameters[:, k:]])
    errors, columns = length(inverse), np.abs(columns)
    terms = np.abs(y) * root + np.einsum("ksn,sk->sn", columns, np.abs(parameters[:, :k]))
    pull = np.einsum("ksn,sn,sk->s", columns, np.abs(y - curve) * root, errors)
    return Optimum(parameters, curve, inverse, length(terms) + pull, length(columns).T)


def loss_weights(loss, y, curve, weights, parameter_count):
    """The weights for which least squares has the loss's own equations at `curve`."""
    if loss == "poisson":
        return weights / np.abs(curve)
    if loss == "squares":
        return weights
    size = np.where(weights > 0, np.abs(y - curve) * np.sqrt(weights), np.inf)
    ordered, count = np.sort(size), np.sum(weights > 0, axis=1, keepdims=True)
    middle = sum(np.take_along_axis(ordered, i, 1) for i in ((count - 1) // 2, count // 2)) / 2
    rank = np.minimum((count + parameter_count + 1) // 2, count)
    correction = np.sqrt(count / np.maximum(count - parameter_count, 1))
    corrected = np.take_along_axis(ordered, rank - 1, 1) * correction
    middle = np.where(count < 6 * parameter_count + 10, corrected, middle)
    u = np.nan_to_num(size / middle * 0.6744897501960817)
    return weights * (
        np.minimum(1.345 / u, 1) if loss == "huber" else np.maximum(1 - (u / 4.685) ** 2, 0) ** 2
    )


def _rival(case, batch, t, y, weights):
    """The root of an sse that the optimum can't exceed: the true curve's, if a fit may have it."""
    curve, columns = case.formula(t, batch.truth)
    breaks = batch.truth[:, len(columns) :]
    allowed = True
    if breaks.size:
        ordered = np.sort(np.where(weights > 0, t, np.inf))
        distinct = (np.diff(ordered, prepend=-np.inf) > 0) & np.isfinite(ordered)
        segment = np.sum(ordered[..., None] >= breaks[:, None], axis=-1)
        allowed = np.all(
            [np.sum(distinct & (segment == i), 1) > 1 for i in range(breaks.shape[1] + 1)], 0
        )
    return np.where(allowed, length((y - curve) * np.sqrt(weights)), np.inf)


def _reported(case, batch, fit, best):
    """`params`, and the sizes of their errors for unit noise and of their rounding."""
    zero = batch.t(np.zeros_like(batch.low) if case.variables else fit.origin[:, None])
    tiny = 1e-200 * np.diag(np.ones(best.root.shape[1])) * length(best.root)[:, None]
    slopes = np.stack(
        [
            case.reported(best.parameters + 1j * tiny[:, j], batch, zero).imag / tiny[:, j, j, None]
            for j in range(tiny.shape[1])
        ],
        axis=-1,
    )
    sizes = np.einsum("sij,sj->si", np.abs(slopes), np.abs(best.parameters))
    return case.reported(best.parameters, batch, zero), length(slopes @ best.root), sizes


@np.errstate(all="ignore")
def misses(case, batch, fit, leeway=0):
    """For each check, each series' error as a share of what is allowed. Above 1 is a fault.

    `leeway` allows that many standard errors more.
    """
    info, loss = np.finfo(batch.y.dtype), case.options.get("loss", "squares")
    eps, used = SLACK * WIDE(info.eps), ~np.isnan(batch.y)
    t, y, given = (
        batch.t(batch.x),
        np.where(used, batch.y, WIDE(0)),
        used * batch.weights.astype(WIDE),
    )
    t = np.where(used[(..., *[None] * (t.ndim - 2))], t, 0.5)
    curve = np.where(used, np.asarray(fit.predict(batch.x)), WIDE(1))
    weights = loss_weights(loss, y, curve, given, batch.truth.shape[1])
    best = polish(case, t, y, weights, case.found(fit, batch))
    root, dof = np.sqrt(weights), np.maximum(fit.dof, 1)
    misfit = length((y - best.curve) * root)
    noise = np.ones_like(misfit) if case.counts else misfit / np.sqrt(dof)
    allowed = eps * best.rounding + leeway * noise
    if not case.linear or loss != "squares":
        allowed += SLACK * (1e-7 if info.bits == 64 else 1e-3) * misfit / np.sqrt(dof)
    if case.reported:
        params, errors, sizes = _reported(case, batch, fit, best)
        if case.local:
            # The caller's own parameters are all that such a fit has, and each is rounded.
            allowed += eps * np.sum(
                np.abs(params) / errors * length(best.root) * best.effects, axis=1
            )

    def share(found, exact, allowed):
        """A value beyond the range of the dtype is excused only by `PRECISION_LOSS`."""
        size = (np.abs(exact) + allowed).reshape(len(found), -1)
        in_range = (size < info.max / 1e4) & (size > info.tiny / info.eps)
        ratio = np.nan_to_num(np.abs(found - exact) / (allowed + info.tiny), nan=np.inf)
        # The reference is NaN where y is constant.
        required = in_range | (~lost[:, None] & ~np.isnan(size))
        return np.where(required, ratio.reshape(size.shape), 0).max(axis=1)

    # What is in range must be right under `PRECISION_LOSS` too, if the fit has an optimum.
    lost = np.asarray(fit.status == Status.PRECISION_LOSS)
    interpolates = case.linear & (fit.dof == 0) & ~np.isnan(fit.params).any(axis=1)
    optimal = np.asarray(fit.ok) | (lost & (~np.isnan(fit.stderr).all(axis=1) | interpolates))

    total = np.sqrt(given.sum(axis=1))
    checks = {"curve": share(length((curve - best.curve) * root) / total, 0, allowed / total)}
    plain = length((y - curve) * np.sqrt(given))
    rounding = allowed + eps * (plain + length(y * np.sqrt(given)))
    checks["rmse"] = share(fit.rmse, plain / total, rounding / total)
    spread = length(
        (y - np.sum(given * y, axis=1, keepdims=True) / total[:, None] ** 2) * np.sqrt(given)
    )
    checks["r2"] = share(
        np.nan_to_num(fit.r2, nan=1),
        1 - (plain / spread) ** 2,
        eps + 4 * rounding * (plain + rounding) / spread**2 * (1 + plain / spread),
    )
    if loss == "squares" and not (case.linear or case.local):
        rival = _rival(case, batch, t, y, weights)
        checks["optimum"] = np.maximum(plain - 1.001 * rival, 0) / allowed
    if case.reported:
        checks["params"] = share(fit.params, params, errors * allowed[:, None] + eps * sizes)
    if case.reported and loss in ("squares", "poisson"):
        doubt = allowed / misfit + eps * best.condition + (0 if case.linear else 0.02)
        stderr = errors * noise[:, None]
        absent = (fit.dof == 0)[:, None] | (np.isnan(fit.stderr) & ("bounds" in case.options))
        if not case.linear:
            # An error that overflows can make those of correlated parameters infinite too.
            absent |= lost[:, None] & np.isinf(fit.stderr)
        if case.counts:
            # Below one count, pseudo-counts may raise the errors above Fisher's.
            absent |= (curve.min(axis=1) < 1)[:, None] & (fit.stderr > stderr)
        checks["stderr"] = share(
            np.where(absent, stderr, fit.stderr), stderr, stderr * doubt[:, None]
        )

    # Nothing is asked of a parameter or a mean count on its bound, or of a blurred reference.
    judged = optimal & (best.condition * np.finfo(WIDE).eps < 1e-3)
    if case.counts:
        judged &= curve.min(axis=1) > 1e-2
    if loss in ("huber", "tukey") and "distortion" in batch.features:
        # Where y is discrete, its step bounds the scale, which `loss_weights` doesn't model.
        tied = np.any(np.diff(np.sort(batch.y)) == 0, axis=1)
        judged &= (batch.features["distortion"] == "misspecified") & ~tied
    if "bounds" in case.options:
        judged &= ~np.isnan(fit.stderr).any(axis=1)
    checks = {
        name: np.where(judged, np.nan_to_num(ratio, nan=0), 0).astype(float)
        for name, ratio in checks.items()
    }

    # A failure is needless if the true parameters are well determined, with digits to spare.
    failed = ~np.asarray(fit.ok) & ~lost & (fit.status != Status.TOO_FEW_POINTS)
    checks["status"] = np.zeros(len(failed))
    if failed.any() and (case.linear or case.reported):
        truth = batch.truth[failed]
        mean = case.formula(t[failed], truth)[0]
        weights = given[failed] / mean if case.counts else given[failed]
        near = polish(case, t[failed], y[failed], weights, truth)
        scatter = 1 if case.counts else length((y[failed] - mean) * np.sqrt(weights))
        clear = np.all(
            20 * length(near.root) * (scatter + eps * near.rounding)[:, None]
            < np.abs(truth[:, : near.root.shape[1]]),
            axis=1,
        )
        checks["status"][failed] = 2 * (clear & (near.condition**2 * eps < 1))
    if case.reported:
        # So is a loss of precision, if x is resolved and all values are well within range.
        values = np.hstack([np.abs(params) + errors * allowed[:, None], errors * noise[:, None]])
        in_range = (values < info.max * info.eps) & (values > info.tiny / info.eps)
        spacing = np.spacing(np.abs(batch.x)).reshape(len(t), -1).max(axis=1) / batch.width[:, 0]
        variables, mask = np.atleast_3d(t), used[..., None]
        extent = variables.max(1, where=mask, initial=0) - variables.min(1, where=mask, initial=2)
        resolved = spacing < 0.01 * extent.min(axis=1)
        in_range &= (fit.rmse > info.tiny / info.eps)[:, None]
        checks["status"] += 2 * (lost & resolved & in_range.all(axis=1))
    return checks
