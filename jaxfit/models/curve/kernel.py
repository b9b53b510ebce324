"""The fit of a user's model to one series."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfit.batch.kernel import Curve, Series, Solution
from jaxfit.models.curve.model import Model
from jaxfit.models.curve.restarts import search_minimum
from jaxfit.models.pointwise import Pointwise
from jaxfit.numerics.matrices import assemble
from jaxfit.results.status import Status

QUICK_STEPS, STEPS = 10, 2000
"""The most steps at the first effort, where a block waits for its slowest series, and after."""

QUICK_DAMPING = 1e-3
"""The initial damping at the first effort."""


def given_key(option: str, name: str) -> str:
    return f"{option}[{name!r}]"


@dataclass(frozen=True)
class UserCurve(Pointwise):
    model: Model
    parameter_names: tuple[str, ...]
    fixed: frozenset[str]

    efforts = 2
    may_be_singular_on_bounds = True

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameter_names

    @property
    def formula(self) -> str:
        return f"{self.model.name}({'x' if self.tupled else 'u'}, {', '.join(self.names)})"

    @property
    def variables(self) -> int | None:
        return self.model.variables

    @property
    def tupled(self) -> bool:
        return self.variables is not None

    @property
    def free(self) -> tuple[int, ...]:
        return tuple(i for i, name in enumerate(self.names) if name not in self.fixed)

    def cost(self, effort: int, length: int) -> int:
        return (4 + self.size + 4 * self.size**2 // length) * (1 + 7 * effort)

    def steps(self, effort: int) -> int:
        steps = self.max_steps or STEPS
        return steps if effort else min(steps, QUICK_STEPS)

    def function(self, values: list[Array], x: Array, constants: Any) -> Array:
        return self.model(values, x, constants)

    def bound_names(self) -> list[str]:
        return [self.names[i] for i in self.free]

    def complete(self, series: Series, values: list[Array]) -> list[Array]:
        given, rest = series.given[0], iter(values)
        return [given[given_key("fixed", n)] if n in self.fixed else next(rest) for n in self.names]

    def _start(self, series: Series) -> list[Array]:
        return [series.given[0][given_key("start", name)] for name in self.bound_names()]

    def guess(self, series: Series) -> Curve:
        values = self.complete(series, self._start(series))
        return Curve(assemble(values), self.moving_basis(series, None))

    def solve(self, series: Series, effort: int) -> Solution:
        # A start that all series share becomes each one's own, as the iteration's state is.
        start = assemble(self._start(series)) + 0 * series.scale
        if effort:
            minimum = search_minimum(self, series, start, effort)
        else:
            minimum = self.descend(series, start, effort, damping=QUICK_DAMPING)
        solution = self.conclude(series, minimum, closely=effort > 0)
        finite = jnp.isfinite(self.guess(series).coefficients).all()
        return solution._replace(
            status=jnp.where(finite, solution.status, Status.INVALID_INPUT.value),
            # A step that was clipped to a bound may have ended in a local minimum there.
            unfinished=solution.unfinished | minimum.held.any(),
        )
