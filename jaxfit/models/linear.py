"""What all models that are linear in their coefficients share."""

from abc import abstractmethod
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfit.batch.kernel import Curve, Estimate, Kernel, Series, Solution
from jaxfit.numerics.least_squares import (
    Columns,
    LinearSolution,
    Read,
    followed,
    least_squares,
    shared_least_squares,
    undetermined,
)
from jaxfit.numerics.matrices import SMALL, product
from jaxfit.results.status import Status


class LinearKernel(Kernel):
    """Least squares in a cheap basis, and again in a careful one if that was ill conditioned."""

    efforts = 2
    convex = True

    @abstractmethod
    def basis(self, series: Series, careful: bool) -> Any:
        """The basis to solve in. If the model is `centred`, its first function is 1."""

    @abstractmethod
    def columns(self, basis: Any, x: Array) -> Columns:
        """The basis functions at x."""

    @abstractmethod
    def terms(self, basis: Any, zero: Array) -> Array:
        """The matrix that takes coefficients to the reported parameters."""

    def cost(self, effort: int, length: int) -> int:
        columns = self.size if self.size > SMALL else 2 + 2 * effort
        return columns + 8 * self.size**2 // length

    def solve(self, series: Series, effort: int) -> Solution:
        basis = self.basis(series, careful=effort > 0)
        read = self._reader(series, basis)
        if series.shared:
            solution = shared_least_squares(read, self.level(series))
        else:
            solution = least_squares(read, self.level(series), corrections=1 + effort)
        _, null, condition = solution.factor
        # A singular series is never `accurate`, so only a careful solution has any to report.
        lost = undetermined(null, self.terms(basis, series.zero)) if effort else False
        return Solution(
            self.estimate(series, basis, solution),
            status=jnp.where(jnp.isfinite(condition), Status.OK.value, Status.SINGULAR.value),
            undetermined=jnp.broadcast_to(lost, (self.size,)),
            unfinished=~solution.accurate,
        )

    def follow(self, series: Series, found: Solution) -> Estimate:
        (coefficients, basis), root = found.estimate.curve, found.estimate.root
        start, root = (array / series.scale for array in (coefficients, root))
        solution = followed(self._reader(series, basis), start, root, self.centred)
        return self.estimate(series, basis, solution)

    def parameters(self, curve: Curve, zero: Array) -> Array:
        return product(self.terms(curve.basis, zero), curve.coefficients)

    def parameter_root(self, estimate: Estimate, zero: Array) -> Array:
        return product(self.terms(estimate.curve.basis, zero), estimate.root)

    def level(self, series: Series) -> Array | None:
        return series.level if self.centred else None

    def estimate(self, series: Series, basis: Any, solution: LinearSolution) -> Estimate:
        curve = Curve(solution.coefficients * series.scale, basis)
        return Estimate(curve, solution.factor.root * series.scale, solution.sse, solution.sst)

    def _reader(self, series: Series, basis: Any) -> Read:
        def read() -> tuple[Columns, Array, Array]:
            x, y, weights = series.read()
            return self.columns(basis, x), y, weights

        return read
