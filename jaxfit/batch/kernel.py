"""What the engine gives a model, and what it asks of one. Every shape is that of one series."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array


class Samples(NamedTuple):
    """Clean samples: all finite, in one dtype. An unused sample has weight 0 and y = 0."""

    x: Array
    """(n,), or (p, n) for several variables. Shifted to lie near zero if it lay far from it."""
    y: Array
    """(n,), divided by `Series.scale` so that squares stay in range."""
    weights: Array
    """(n,), scaled so that the largest is near 1."""


class Series(NamedTuple):
    read: Callable[[], Samples]
    """Call this for each pass over the samples: cleaning then fuses into that pass."""
    low: Array
    """The least used x."""
    high: Array
    """The greatest used x."""
    zero: Array
    """The origin on the axis of `x`: u = x - zero."""
    level: Array
    """A value within the range of y."""
    scale: Array
    count: Array  # type: ignore[assignment]
    shared: bool
    """Whether x and the weights are known to be the same for all the series of the batch."""
    weighted: bool
    """Whether any weight may be other than 0 and 1."""
    noise: Array | None
    """The standard deviation of a y of weight 1, if it is known. For counts, at a mean of 1."""
    marks: Array | None
    """(m,), places on the axis of x that the call gave, such as breaks. NaN if one was missing."""
    given: Any
    """The model's other arguments for this series, such as a start."""


class Curve(NamedTuple):
    """A fitted curve in the model's own well-conditioned form. It gives y in the user's units."""

    coefficients: Array
    """(k,)"""
    basis: Any
    """Whatever else the model needs to evaluate it."""


class Estimate(NamedTuple):
    """The part of a solution that has derivatives."""

    curve: Curve
    root: Array
    """(k, k). `root @ root.T` is the coefficients' covariance if `Samples.y` has unit noise at
    weight 1."""
    sse: Array
    """In the units of `Samples.y` and `Samples.weights`, as is `sst`."""
    sst: Array


class Solution(NamedTuple):
    estimate: Estimate
    status: Array
    undetermined: Array
    """(k,), the reported parameters that the data leave open."""
    unfinished: Array
    """Whether more effort might change this answer."""
    held: Array | None = None
    """(k,), the reported parameters with no standard error: fixed, on a bound or discrete."""


class Form(ABC):
    """What a result needs of a model. Each is a frozen dataclass: equal ones compile once."""

    optimal = True
    """Whether the curve is the least-squares optimum. If not, it has no standard errors."""

    counts = False
    """Whether the fit maximises the Poisson likelihood, and not the Gaussian."""

    fixed: frozenset[str] = frozenset()
    """The names of the parameters whose values the caller gave."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The names of the reported parameters."""

    @property
    @abstractmethod
    def formula(self) -> str:
        """The right side of the model's equation, for printing."""

    @property
    def size(self) -> int:
        """The number of free parameters."""
        return len(self.names)

    @property
    def complexity(self) -> int:
        """The number of parameters that BIC charges for."""
        return self.size

    @property
    def centred(self) -> bool:
        """Whether the model has a constant term."""
        return True

    def spans_constant(self, curve: Curve) -> Any:
        """For each series, whether the model can be constant, so that `sst` is about the mean."""
        return self.centred

    def get_fixed_mask(self, curve: Curve) -> Any:
        """(..., k), the reported parameters that are `fixed`."""
        return np.array([name in self.fixed for name in self.names])

    @property
    def variables(self) -> int | None:
        """The number of independent variables if x has an axis for them."""
        return None

    @property
    def tupled(self) -> bool:
        """Whether the caller gives those variables as a tuple of arrays, not as a last axis."""
        return False

    @property
    def argument(self) -> str:
        """What messages call x."""
        return "x" if self.variables is None or self.tupled else "predictors"

    def arrange(self, x: Any) -> Any:
        """Check, and reshape if need be, the x at which a fitted curve is evaluated."""
        return x

    @abstractmethod
    def parameter_root(self, estimate: Estimate, zero: Array) -> Array:
        """A square root of the covariance of `parameters`, as `Estimate.root` is of its own."""

    @abstractmethod
    def evaluate(self, curve: Curve, x: Array, derivative: int) -> Array:
        """The curve at x, which is on the axis of `Samples.x`."""

    def change(self, curve: Curve, x: Array, derivative: int, direction: Array) -> Array:
        """The derivative of `evaluate` along a `direction` of the coefficients."""

        def at(coefficients: Array) -> Array:
            return self.evaluate(Curve(coefficients, curve.basis), x, derivative)

        return jax.jvp(at, (curve.coefficients,), (direction,))[1]


class Kernel(Form):
    """The mathematics of fitting one model."""

    efforts = 1
    """How many values of `effort` `solve` takes. Only unfinished series go on to the next."""

    iterates = False
    """Whether `max_steps` and `tolerance` apply to `solve`."""

    convex = False
    """Whether `solve` needs no start, so that an outlier can't lead it to a false minimum."""

    local = False
    """Whether each part of the curve depends on its own stretch of x alone."""

    local_origin = False
    """Whether the default origin is the first x, for dates and for clock-like x."""

    shares = True
    """Whether to try first as if y had no gaps, when all series share x. See `Series.shared`."""

    @abstractmethod
    def cost(self, effort: int, length: int) -> int:
        """About how many numbers `solve` keeps in memory for each of `length` samples."""

    @abstractmethod
    def solve(self, series: Series, effort: int) -> Solution:
        """Fit the series. Never differentiated, so it may search, branch and loop freely."""

    def refit(self, series: Series, found: Solution, effort: int) -> Solution:
        """The optimum nearest to `found`, after the weights have changed."""
        return self.solve(series, effort)

    def guess(self, series: Series) -> Curve | None:
        """The caller's start, if the model takes one."""
        return None

    def widened(self, series: Series, estimate: Estimate, noise: Array) -> Estimate:
        """With any scatter that a Jacobian can't show, for this `noise` in `Samples.y`."""
        return estimate

    def bound_unit_errors(self, series: Series) -> tuple[Array, Array] | None:
        """Rough bounds on the standard errors of a well-conditioned fit to y with a noise of 1.

        With them, only series of extreme magnitude pay for an exact check of the results' range.
        """
        return None

    def center_total_squares(self, series: Series, estimate: Estimate) -> Estimate:
        """With `sst` about the mean, if only the data can show that the model spans a constant."""
        return estimate

    def moving_basis(self, series: Series, basis: Any) -> Any:
        """`Curve.basis` with its derivatives, if it has any."""
        return basis

    @abstractmethod
    def follow(self, series: Series, found: Solution) -> Estimate:
        """`found` again, as a function of `series` with the right derivatives of every order.

        Only the derivatives are used, and only those of a series that has errors.
        """

    @abstractmethod
    def parameters(self, curve: Curve, zero: Array) -> Array:
        """The reported parameters, in u = x - zero."""
