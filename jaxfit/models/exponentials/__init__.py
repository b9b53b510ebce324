"""Sums of exponentials, with no starting guess."""

from collections.abc import Mapping
from typing import Literal, Unpack

from jaxfit.batch.engine import fit_batch
from jaxfit.batch.options import Data, Options, check_keywords, one_of, switch, whole_number
from jaxfit.batch.scheme import read_request
from jaxfit.models.bounds import read_bounds
from jaxfit.models.exponentials.constrained import Constrained
from jaxfit.models.exponentials.kernel import Exponentials
from jaxfit.models.exponentials.terms import Terms
from jaxfit.numerics.floats import AnyArray, divide, namespace
from jaxfit.results.fit import Fit
from jaxfit.results.statistics import Defined, Statistics

MAX_TERMS = 5
METHODS = ("refined", "integral", "differential")


class ExponentialsFit(Fit):
    """The result of `fit_exponentials`. Terms are in order of rate: the fastest decay first.

    >>> import jaxfit
    >>> jaxfit.fit_exponentials([0, 1, 2, 3, 4], [16, 8, 4, 2, 1], 1).time_constants.round(4)
    array([1.4427])
    """

    _parameter_fields = ("amplitudes", "rates", "offset")
    _derived_fields: tuple[str, ...] = ("time_constants", "time_constant_stderr")

    @property
    def _rates(self) -> slice:
        terms = len(self.param_names) // 2
        return slice(terms, 2 * terms)

    @property
    def amplitudes(self) -> AnyArray:
        """Each term's value at the origin: (..., terms)."""
        return self._read(Statistics.params, slice(self._rates.start))

    @property
    def rates(self) -> AnyArray:
        """For each unit of u, negative for a decay: (..., terms)."""
        return self._read(Statistics.params, self._rates)

    @property
    def offset(self) -> AnyArray:
        """The constant term, which is 0 for a fit with no offset."""
        return self._last_or_zero(len(self.param_names) % 2 == 1)

    @property
    def time_constants(self) -> AnyArray:
        """-1/rates: (..., terms)."""

        def inverse(statistics: Statistics) -> Defined:
            params, defined = statistics.params()
            return divide(-namespace(params).sign(params), abs(params), float("inf")), defined

        return self._read(inverse, self._rates)

    @property
    def time_constant_stderr(self) -> AnyArray:
        """The standard errors of `time_constants`, to first order: (..., terms)."""

        def propagated(statistics: Statistics) -> Defined:
            (stderr, defined), size = statistics.stderr(), abs(statistics.outcome.params)
            return divide(divide(stderr, size), size, float("inf")), defined

        return self._read(propagated, self._rates)


def fit_exponentials(
    x: Data,
    y: Data,
    terms: int,
    *,
    offset: bool = False,
    method: Literal["refined", "integral", "differential"] = "refined",
    bounds: Mapping[str, tuple[Data | None, Data | None]] | None = None,
    **options: Unpack[Options],
) -> ExponentialsFit:
    """Fit y = Σ amplitude·exp(rate·u) + offset to each series, where u = x - origin.

    The origin is by default the series' smallest x if x holds dates or lies over 10 times
    farther from zero than it is wide, and else 0.

    Args:
        x: (n,) if all series share it, or with the axes of y. Numbers, dates or durations.
        y: (..., n). NaN marks a gap.
        terms: From 1 to 5.
        offset: Whether to fit a constant too.
        method: "refined" is the least-squares optimum. "integral" and "differential" are closed
            forms, with no standard errors; "differential" is only for data with little noise.
        bounds: (lower, upper) for all the "amplitudes", all the "rates" or the "offset". Each end
            is None, a number, or one for each series.
        **options: Those of every fit; see `Options`.

    >>> import jaxfit
    >>> fit = jaxfit.fit_exponentials([0, 1, 2, 3, 4], [100, 50, 25, 12, 1], 1)
    >>> fit.amplitudes.round(3), fit.rates.round(5)
    (array([100.48]), array([-0.71702]))
    """
    check_keywords(fit_exponentials, options, Options)
    refined, asked = one_of("method", method, METHODS) == "refined", read_request(options)
    shape = Terms(whole_number("terms", terms, 1, MAX_TERMS), switch("offset", offset))
    given = read_bounds(bounds, ("amplitudes", "rates", *["offset"] * shape.offset))
    if given and not refined:
        raise ValueError(f'bounds apply only to method="refined", not to {method!r}.')
    limits = asked.max_steps, asked.tolerance
    kernel = (
        Constrained(asked.counts, *limits, shape)
        if refined and (asked.counts or given)
        else Exponentials(shape, method, *limits)
    )
    return ExponentialsFit(*fit_batch(kernel, x, y, options, given=given))
