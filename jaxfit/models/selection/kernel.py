"""The curve of a selection: for each series, that of one of several kernels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.batch.kernel import Curve, Estimate, Form
from jaxfit.numerics.floats import namespace


class Basis(NamedTuple):
    index: Any  # type: ignore[assignment]
    scores: Any
    scored: Any
    curves: tuple[Curve, ...]
    """Every candidate's. The coefficients beside this basis are the winner's, padded."""
    zeros: tuple[Any, ...]
    facts: dict[str, Any]
    """What the statistics need of the winner's kernel."""
    edges: Any
    """The winner's, if all the candidates are piecewise; infinite where it has none."""


@dataclass(frozen=True)
class Choice(Form):
    candidates: tuple[Form, ...]
    layout: tuple[str, ...]
    rows: tuple[tuple[int, ...], ...]
    """For each candidate and each name in `layout`, its position among its own, or -1."""
    family: Any
    """A kernel whose parameters hold those of all the candidates, if there is one."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout

    @property
    def formula(self) -> str:
        return "the best of " + "; ".join(kernel.formula for kernel in self.candidates)

    @property
    def counts(self) -> bool:  # type: ignore[override]
        return self.candidates[0].counts

    @property
    def centred(self) -> bool:
        return any(kernel.centred for kernel in self.candidates)

    def get_fixed_mask(self, curve: Curve) -> Any:
        index, mask = curve.basis.index[..., None], np.zeros(len(self.layout), bool)
        for i, (kernel, rows) in enumerate(zip(self.candidates, self.rows, strict=True)):
            own = kernel.get_fixed_mask(curve.basis.curves[i])[..., rows] & (np.array(rows) >= 0)
            mask = namespace(index).where(index == i, own, mask)
        return mask

    @property
    def variables(self) -> int | None:
        return (self.family or self.candidates[0]).variables

    @property
    def tupled(self) -> bool:
        return self.candidates[0].tupled

    @property
    def one_input(self) -> bool:
        return len({(kernel.variables, kernel.tupled) for kernel in self.candidates}) == 1

    def arrange(self, x: Any) -> Any:
        if not self.one_input:
            raise TypeError(
                "These fits take different variables, so the selection can't be evaluated."
                " Evaluate each fit, and pick among the results with the selection's index."
            )
        return self.candidates[0].arrange(x)

    def _winner(self, curve: Curve, function: Any, argument: Array) -> Array:
        """`function(i, curve, argument)` of the winner. No loser's NaN reaches a gradient."""
        index, values = curve.basis.index, []
        for i, own in enumerate(curve.basis.curves):
            coefficients = curve.coefficients[: len(own.coefficients)]
            coefficients = jnp.where(index == i, coefficients, lax.stop_gradient(own.coefficients))
            guarded = jnp.where(index == i, argument, lax.stop_gradient(argument))
            values.append(function(i, Curve(coefficients, own.basis), guarded))
        return jnp.select([index == i for i in range(len(values))], values)

    def evaluate(self, curve: Curve, x: Array, derivative: int) -> Array:
        return self._winner(curve, lambda i, c, x: self.candidates[i].evaluate(c, x, derivative), x)

    def parameter_root(self, estimate: Estimate, zero: Array) -> Array:
        def laid_out(i: int, curve: Curve, root: Array) -> Array:
            own = estimate._replace(curve=curve, root=root[: len(curve.coefficients)])
            root = self.candidates[i].parameter_root(own, estimate.curve.basis.zeros[i])
            return jnp.pad(root, ((0, 1), (0, 0)))[jnp.array(self.rows[i])]

        return self._winner(estimate.curve, laid_out, estimate.root)
