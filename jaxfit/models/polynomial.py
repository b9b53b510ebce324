"""Polynomials of any degree."""

from dataclasses import dataclass
from typing import Unpack

import jax.numpy as jnp
from jax import Array

from jaxfit.batch.engine import fit_batch
from jaxfit.batch.kernel import Curve, Estimate, Series
from jaxfit.batch.options import Data, Options, check_keywords, whole_number
from jaxfit.models.linear import LinearKernel
from jaxfit.numerics import newton
from jaxfit.numerics.floats import AnyArray, divide
from jaxfit.numerics.least_squares import Columns
from jaxfit.results.fit import Fit

MAX_DEGREE = 100


@dataclass(frozen=True)
class Polynomial(LinearKernel):
    degree: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"c{power}" for power in range(self.degree, -1, -1))

    @property
    def size(self) -> int:
        return self.degree + 1

    @property
    def formula(self) -> str:
        terms = [f"c{power}·u^{power}" for power in range(self.degree, 1, -1)]
        terms = terms if len(terms) < 4 else [terms[0], "…"]
        return " + ".join([*terms, *["c1·u"] * (self.degree > 0), "c0"])

    def basis(self, series: Series, careful: bool) -> newton.Basis:
        if careful:
            x, _, weights = series.read()
            return newton.pivoted_basis(x, weights, self.degree)
        return newton.interval_basis(series.low, series.high, self.degree)

    def columns(self, basis: newton.Basis, x: Array) -> Columns:
        return newton.columns(basis, x)

    def terms(self, basis: newton.Basis, zero: Array) -> Array:
        return newton.in_own_unit(basis, zero)[0]

    def bound_unit_errors(self, series: Series) -> tuple[Array, Array]:
        unit = divide(1.0, series.high - series.low, 1.0)
        shift = 2 + jnp.abs(series.zero - series.low) * unit
        return jnp.minimum(unit, 1) ** self.degree, (
            jnp.maximum(4 * unit, 1) * shift
        ) ** self.degree

    def parameters(self, curve: Curve, zero: Array) -> Array:
        return newton.in_powers(curve.coefficients, curve.basis, zero)

    def parameter_root(self, estimate: Estimate, zero: Array) -> Array:
        return newton.in_powers(estimate.root, estimate.curve.basis, zero)

    def evaluate(self, curve: Curve, x: Array, derivative: int) -> Array:
        return newton.evaluate(curve.coefficients, curve.basis, x, derivative)


class PolynomialFit(Fit):
    """The result of `fit_polynomial`.

    >>> import jaxfit
    >>> jaxfit.fit_polynomial([0, 1, 2, 3], [[0, 1, 4, 9], [1, 2, 5, 10]], 2).coefficients.shape
    (2, 3)
    """

    _parameter_fields = ("coefficients",)

    @property
    def coefficients(self) -> AnyArray:
        """Of the powers of u, highest first as in `np.polyfit`: (..., degree + 1)."""
        return self.params


def fit_polynomial(x: Data, y: Data, degree: int, **options: Unpack[Options]) -> PolynomialFit:
    """Fit a polynomial in u = x - origin to each series, by least squares.

    The fit is solved and kept in a basis that suits each series' own samples. Use `predict` to
    evaluate it: far from the origin, `np.polyval` on the `coefficients` loses digits.

    Args:
        x: (n,) if all series share it, or with the axes of y. Numbers, dates or durations.
        y: (..., n). NaN marks a gap.
        degree: From 0 to 100.
        **options: `weights`, `sigma`, `where`, `axis`, `by`, `origin` and more; see `Options`.

    >>> import jaxfit
    >>> fit = jaxfit.fit_polynomial([0, 1, 2, 3], [[1, 4, 11, 22], [5, 3, None, -7]], 2)
    >>> fit.coefficients.round(6)
    array([[ 2.,  1.,  1.],
           [-1., -1.,  5.]])
    """
    check_keywords(fit_polynomial, options, Options)
    kernel = Polynomial(whole_number("degree", degree, 0, MAX_DEGREE))
    return PolynomialFit(*fit_batch(kernel, x, y, options))
