"""Linear regression on several predictors."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.batch.arrays import Ragged, Values, apply, contents
from jaxfit.batch.engine import fit_batch
from jaxfit.batch.kernel import Curve, Estimate, Series, Solution
from jaxfit.batch.options import Data, SampleOptions, check_keywords, switch, whole_number
from jaxfit.interop.calls import core_shape
from jaxfit.interop.labels import Dimension
from jaxfit.models.linear import LinearKernel
from jaxfit.models.nonlinear import spread_of
from jaxfit.numerics.floats import AnyArray, divide, power_of_two, settled
from jaxfit.numerics.least_squares import Columns, combine, least_squares, undetermined
from jaxfit.numerics.matrices import SMALL, each, norm, product
from jaxfit.numerics.orthogonal import orthogonalise
from jaxfit.numerics.sums import once, sums
from jaxfit.results.fit import Fit
from jaxfit.results.statistics import Statistics
from jaxfit.results.status import Status

MAX_PREDICTORS = 1000


class Basis(NamedTuple):
    """Each predictor, less its centre and times its scale; after a column of ones if centred."""

    centres: Array
    scales: Array
    spans_constant: Any = None
    """With no intercept, whether a combination of the predictors is 1 at every used sample."""


@dataclass(frozen=True)
class Regression(LinearKernel):
    predictors: int
    intercept: bool

    @property
    def names(self) -> tuple[str, ...]:
        return (*(f"b{j}" for j in range(self.predictors)), *["intercept"] * self.intercept)

    @property
    def size(self) -> int:
        return self.predictors + self.intercept

    @property
    def formula(self) -> str:
        terms = [f"b{j}·x{j}" for j in range(self.predictors)]
        terms = terms if len(terms) < 5 else [terms[0], "…", terms[-1]]
        return " + ".join([*terms, *["intercept"] * self.intercept])

    @property
    def centred(self) -> bool:
        return self.intercept

    @property
    def variables(self) -> int:
        return self.predictors

    def spans_constant(self, curve: Curve) -> Any:
        return self.intercept if curve.basis.spans_constant is None else curve.basis.spans_constant

    def center_total_squares(self, series: Series, estimate: Estimate) -> Estimate:
        if self.intercept:
            return estimate
        basis = estimate.curve.basis
        if basis.spans_constant is None:
            basis = basis._replace(spans_constant=self._detect_constant(series, basis))
        return estimate._replace(
            curve=estimate.curve._replace(basis=basis),
            sst=jnp.where(basis.spans_constant, spread_of(series).sst, estimate.sst),
        )

    def _detect_constant(self, series: Series, basis: Basis) -> Array:
        """Whether regressing a column of ones on the predictors leaves only rounding."""

        def read_ones() -> tuple[Columns, Array, Array]:
            x, _, weights = series.read()
            used = (weights > 0).astype(weights.dtype)
            return self.columns(basis, x), used, used

        solution = least_squares(read_ones, None, corrections=2)
        rounding = 8 * jnp.finfo(solution.sse.dtype).eps * jnp.abs(solution.coefficients).sum()
        # Nearly dependent predictors can hide a constant column from the normal equations.
        is_constant = (series.low == series.high) & (series.low != series.zero)
        return is_constant.any() | (solution.sse <= series.count * rounding**2)

    def cost(self, effort: int, length: int) -> int:
        return self.size * (1 + 2 * effort)

    def basis(self, series: Series, careful: bool) -> Basis:
        centres = jnp.broadcast_to(series.zero, series.low.shape)
        if self.intercept:
            x, _, weights = series.read()
            moments, total = sums(weights * x, weights)
            centres = jnp.clip(divide(moments, total), series.low, series.high)
        return Basis(
            centres, 1 / power_of_two(jnp.maximum(series.high - centres, centres - series.low))
        )

    def columns(self, basis: Basis, x: Array) -> Columns:
        ones = [jnp.ones_like(x[0])] * self.intercept
        if self.size <= SMALL:
            return ones + [(x[j] - basis.centres[j]) * basis.scales[j] for j in range(len(x))]
        return jnp.vstack([*ones, (x - basis.centres[:, None]) * basis.scales[:, None]])

    def terms(self, basis: Basis, zero: Array) -> Array:
        slopes = jnp.diag(basis.scales)
        if not self.intercept:
            return slopes
        at_zero = jnp.append(1, (zero - basis.centres) * basis.scales)
        return jnp.vstack([jnp.pad(slopes, ((0, 0), (1, 0))), at_zero])

    def evaluate(self, curve: Curve, x: Array, derivative: int) -> Array:
        return combine(curve.coefficients, jax.tree.map(settled, self.columns(curve.basis, x)))

    def solve(self, series: Series, effort: int) -> Solution:
        if effort == 0:
            return super().solve(series, effort)
        basis = self.basis(series, careful=True)
        x, _, weights = series.read()
        root, eps = jnp.sqrt(weights), jnp.finfo(weights.dtype).eps
        columns = jnp.asarray(self.columns(basis, x)) * root
        lengths = norm(columns)
        # A predictor was rounded relative to its own size, not to its spread.
        sizes = norm((x - series.zero[..., None]) * root) * basis.scales
        noise = eps * (jnp.pad(sizes, (int(self.intercept), 0)) + 2 * lengths)
        mixes, dependent = orthogonalise(columns, noise)

        # Drop from each vanishing combination the columns that only rounding put there.
        null = jnp.where(dependent[:, None], mixes, 0)
        doubt = 4 * self.size * product(jnp.abs(null), noise)[:, None]
        null = jnp.where(
            (jnp.abs(null) * lengths > doubt) | jnp.eye(self.size, dtype=bool), null, 0
        )
        return Solution(
            self._project_mixed(series, basis, jnp.where(dependent[:, None], 0, mixes)),
            status=jnp.where(dependent.any(), Status.SINGULAR.value, Status.OK.value),
            undetermined=undetermined(null.T, self.terms(basis, series.zero)),
            unfinished=jnp.array(False),
        )

    def _project_mixed(self, series: Series, basis: Basis, mixes: Array) -> Estimate:
        """Solve in the orthonormal `mixes` of the basis, and express that in the basis."""
        if self.intercept:
            mixes = mixes.at[0].set(jnp.arange(self.size) == 0)
        x, y, weights = series.read()
        columns = product(mixes, jnp.asarray(self.columns(basis, x)))
        solution = least_squares(lambda: (columns, y, weights), self.level(series))
        # Mixing rounds by more than the predictors did, so correct once more in those.
        start, root = each(once, product(solution.coefficients, mixes)), solution.factor.root
        residual = y - combine(start, self.columns(basis, x))
        change = product(product(columns, weights * residual), root)
        sse = jnp.maximum(sums(weights * residual**2)[0] - product(change, change), 0)
        root, explained = product(mixes.T, root), solution.sst - solution.sse
        curve = Curve((start + product(root, change)) * series.scale, basis)
        return Estimate(curve, root * series.scale, sse, explained + sse)

    def arrange(self, x: Values) -> Values:
        x = _with_predictor_axis(x) if self.predictors == 1 else x
        shape = contents(x).shape
        if shape[-1:] != (self.predictors,):
            raise ValueError(
                f"predictors has shape {shape}, but the fit has {self.predictors} predictors,"
                " which belong on the last axis."
            )
        return x


def _with_predictor_axis(predictors: Values) -> Values:
    if contents(predictors).ndim > 1:
        return predictors
    return (
        apply(lambda v: v[..., None], predictors)
        if isinstance(predictors, Ragged)
        else predictors[..., None]
    )


class RegressionFit(Fit):
    """The result of `fit_regression`. Its `predict` takes predictors, (..., n, p).

    >>> import jaxfit
    >>> jaxfit.fit_regression([[0, 0], [1, 0], [0, 1], [1, 1]], [1, 3, 4, 6]).coefficients.round(6)
    array([2., 3.])
    """

    _parameter_fields = ("coefficients", "intercept")

    @property
    def coefficients(self) -> AnyArray:
        """One for each predictor: (..., p)."""
        predictors = slice(self._setting.kernel.variables)
        axis = Dimension("predictor", self.param_names[predictors])
        return self._read(Statistics.params, predictors, [axis])

    @property
    def intercept(self) -> AnyArray:
        """The value where every predictor is 0, which is 0 for a fit with no intercept."""
        return self._last_or_zero(self._setting.kernel.centred)


def fit_regression(
    predictors: Data, y: Data, *, intercept: bool = True, **options: Unpack[SampleOptions]
) -> RegressionFit:
    """Fit y = predictors @ coefficients + intercept to each series, by least squares.

    Args:
        predictors: (n, p) if all series share them, or with the axes of y and then p, which is
            at most 1,000. (n,) is one predictor. A sample with any predictor missing is a gap.
        y: (..., n). NaN marks a gap.
        intercept: Whether to fit one. Don't add a column of ones as well.
        **options: `weights`, `sigma`, `where`, `axis`, `by` and more; see `SampleOptions`.

    >>> import jaxfit
    >>> fit = jaxfit.fit_regression([[0, 0], [1, 0], [0, 1], [1, 1]], [1, 3, 4, 6])
    >>> fit.params.round(6)
    array([2., 3., 1.])
    """
    check_keywords(fit_regression, options, SampleOptions)
    shape: Any = core_shape("predictors", predictors, y, alone=True)
    count = whole_number(
        f"The last axis of predictors, of shape {shape},", shape[-1], 1, MAX_PREDICTORS
    )
    return RegressionFit(
        *fit_batch(Regression(count, switch("intercept", intercept)), predictors, y, options)
    )
