"""`fit_piecewise` and its result."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Unpack

import jax
import numpy as np

from jaxfit.batch.engine import fit_batch
from jaxfit.batch.options import Data, Options, check_keywords, read_limits, whole_number
from jaxfit.interop.calls import core_shape
from jaxfit.interop.labels import Dimension
from jaxfit.models.piecewise.kernel import Piecewise
from jaxfit.models.piecewise.pieces import Space
from jaxfit.models.piecewise.searches import EqualBreaks, FreeBreaks, JoinedBreaks
from jaxfit.numerics.floats import AnyArray, namespace
from jaxfit.results.fit import Fit
from jaxfit.results.statistics import Defined, Statistics
from jaxfit.results.status import has_curve

MAX_DEGREE = 5
MAX_SEGMENTS = 200
MAX_SEARCHED_SEGMENTS = 50

Join = Literal["continuous", "smooth", "free"]


def _whole_ticks(ticks: np.ndarray) -> np.ndarray:
    """The first whole tick at or after each place, but for rounding.

    Where floats are too coarse to tell ticks apart, it is the round number within their error.
    """
    error = 2 * np.finfo(ticks.dtype).eps * np.abs(ticks.astype(float))
    grain = 10 ** np.ceil(np.log10(np.maximum(2 * error, 1)))
    whole = np.where(grain > 1, np.floor((ticks + error) / grain), np.ceil(ticks - error))
    return whole.astype(np.int64) * grain.astype(np.int64)


BREAK = [Dimension("break")]


def _by_segment(
    statistic: Callable[[Statistics], Defined], pieces: tuple[int, int], statistics: Statistics
) -> Defined:
    value, defined = statistic(statistics)
    defined, shape = namespace(defined).broadcast_to(defined, value.shape), value.shape[:-1]
    value, defined = (a[..., : math.prod(pieces)].reshape(shape + pieces) for a in (value, defined))
    return value, defined


class PiecewiseFit(Fit):
    """The result of `fit_piecewise`.

    >>> import jaxfit
    >>> fit = jaxfit.fit_piecewise(range(7), [5, 5, 5, 1, 1, 1, 1], 2, degree=0)
    >>> fit.breaks.shape, fit.coefficients.shape
    ((1,), (2, 1))
    """

    _parameter_fields = ("coefficients", "coefficient_stderr", "break_offsets", "break_stderr")
    _derived_fields: tuple[str, ...] = ("breaks",)

    @property
    def _kernel(self) -> Any:
        return self._setting.kernel

    @staticmethod
    def _places(statistics: Statistics, shift: AnyArray = 0) -> Defined:
        """The breaks on the kernel's axis, less `shift`."""
        outcome = statistics.outcome
        kernel: Any = statistics.setting.kernel
        places = outcome.estimate.curve.basis.edges[..., 1:-1] - shift
        if kernel.discrete and isinstance(places, jax.Array):
            places = jax.lax.stop_gradient(places)
        defined = has_curve(outcome.status)[..., None]
        if kernel.searched:
            defined = defined & ~outcome.undetermined[..., -kernel.searched :]
        return places, defined

    @classmethod
    def _offsets(cls, statistics: Statistics) -> Defined:
        return cls._places(statistics, statistics.outcome.zero[..., None])

    @classmethod
    def _numbers(cls, statistics: Statistics) -> Defined:
        (places, defined), anchor = cls._places(statistics), statistics.outcome.anchor[..., None, :]
        start = (anchor[..., 0] + anchor[..., 1]) + anchor[..., 2]
        breaks = start + places
        if isinstance(breaks, np.ndarray):
            # Rounding down onto a sample would move that sample to the right of the break.
            breaks = np.where(breaks - start < places, np.nextafter(breaks, np.inf), breaks)
        return breaks, defined

    @classmethod
    def _no_errors(cls, statistics: Statistics) -> Defined:
        places, defined = cls._places(statistics)
        return places, namespace(defined).zeros_like(defined)

    def _dates(self) -> np.ndarray:
        (places, defined), clock = self._places(self._statistics), self._setting.clock
        start = clock.times(self._outcome.anchor[..., None, :])
        ticks = _whole_ticks(np.where(defined, places, 0) / clock.step)
        times = (start.view(np.int64) + ticks).view(clock.dtype)
        return np.where(defined, times, np.array("NaT", clock.dtype))

    def _pieces(self, statistic: Callable[[Statistics], Defined]) -> AnyArray:
        segments, degree = self._kernel.segments, self._kernel.space.degree
        axes = [Dimension("segment"), Dimension("power", range(degree, -1, -1))]
        return self._read(partial(_by_segment, statistic, (segments, degree + 1)), axes=axes)

    @property
    def coefficients(self) -> AnyArray:
        """Each piece's, of the powers of u, highest first: (..., segments, degree + 1)."""
        return self._pieces(Statistics.params)

    @property
    def coefficient_stderr(self) -> AnyArray:
        """The standard errors of `coefficients`."""
        return self._pieces(Statistics.stderr)

    @property
    def break_offsets(self) -> AnyArray:
        """The breaks as u, (..., segments - 1)."""
        return self._read(self._offsets, axes=BREAK)

    @property
    def breaks(self) -> AnyArray:
        """The breaks as x, (..., segments - 1).

        For dates they are dates, rounded up to x's resolution, and can't be read under `jit`.
        """
        if self._setting.clock.dtype is None:
            return self._read(self._numbers, axes=BREAK)
        return self._label(self._derive(PiecewiseFit._dates, smooth=False), BREAK)

    @property
    def break_stderr(self) -> AnyArray:
        """In units of u. NaN but for searched breaks of joined pieces, off their bounds."""
        if self._kernel.searched:
            return self._read(Statistics.stderr, slice(-self._kernel.searched, None), BREAK)
        return self._read(self._no_errors, axes=BREAK)


def _space(degree: int, join: Join | None) -> Space:
    degree = whole_number("degree", degree, 0, MAX_DEGREE)
    multiplicities = {"continuous": degree, "smooth": 1, "free": degree + 1}
    if join is None:
        join = "continuous" if degree else "free"
    if not isinstance(join, str) or join not in multiplicities:
        raise ValueError(f'join must be "continuous", "smooth" or "free", not {join!r}.')
    if not degree and join != "free":
        raise ValueError(
            f'Constant pieces that meet are one constant: with degree=0, join must be "free", not'
            f" {join!r}."
        )
    return Space(degree, multiplicities[join])


def _given_segments(shape: tuple[int, ...] | None, segments: int | None) -> int:
    if not shape:
        found = "is ragged" if shape is None else "is a scalar"
        raise ValueError(
            f"breaks {found}, but must have a last axis that holds the same number of breaks for"
            " every series, as in breaks=[2.5]. To search for breaks, give segments."
        )
    count = shape[-1] + 1
    if count > MAX_SEGMENTS:
        raise ValueError(f"breaks may hold at most {MAX_SEGMENTS - 1} breaks, not {count - 1}.")
    if segments is not None and whole_number("segments", segments, 1, MAX_SEGMENTS) != count:
        raise ValueError(
            f"breaks holds {count - 1}, which make {count} segments, but segments is {segments}."
            " Give only the inner breaks, not the ends, and leave segments out."
        )
    return count


def _finder(segments: Any, space: Space, breaks: str, min_size: Any, limits: Any) -> Piecewise:
    if breaks not in ("optimal", "equal"):
        raise ValueError(f'breaks must be "optimal", "equal" or an array of x, not {breaks!r}.')
    if segments is None:
        raise TypeError(f"breaks={breaks!r} needs segments, as in fit_piecewise(x, y, 3).")
    if breaks == "equal":
        return EqualBreaks(whole_number("segments", segments, 1, MAX_SEGMENTS), space)
    segments = whole_number("segments, in a search,", segments, 1, MAX_SEARCHED_SEGMENTS)
    terms = space.degree + 1
    name = "min_size" if space.joined else f"min_size, for free pieces of degree {space.degree},"
    least = 1 if space.joined else terms
    min_size = terms if min_size is None else whole_number(name, min_size, least, 10**7)
    if segments == 1:
        return EqualBreaks(1, space)
    if space.joined:
        return JoinedBreaks(segments, space, min_size, *limits)
    return FreeBreaks(segments, space, min_size)


def fit_piecewise(
    x: Data,
    y: Data,
    segments: int | None = None,
    *,
    degree: int = 1,
    breaks: Data | Literal["optimal", "equal"] = "optimal",
    join: Join | None = None,
    min_size: int | None = None,
    **options: Unpack[Options],
) -> PiecewiseFit:
    """Fit one polynomial in u = x - origin to each segment of each series, by least squares.

    A sample at a break belongs to the segment on its right.

    Args:
        x: (n,) if all series share it, or with the axes of y. Numbers, dates or durations.
        y: (..., n). NaN marks a gap.
        segments: Up to 50 in a search, and otherwise 200. Given breaks imply it.
        degree: From 0 to 5.
        breaks: `"optimal"` searches for them, and `"equal"` gives each segment the same number of
            samples. An ascending array of x, (segments - 1,) or one for each series, fixes them.
        join: `"continuous"`: values meet, the default from degree 1. `"smooth"`: so do degree - 1
            derivatives. `"free"`: the pieces are independent, as constants always are.
        min_size: The fewest distinct x in a searched segment. By default degree + 1.
        **options: Those of every fit; and `max_steps` and `tolerance`, for the refinement of
            searched, joined breaks. See `Options`.

    >>> import jaxfit
    >>> fit = jaxfit.fit_piecewise(range(7), [5, 5, 5, 1, 1, None, 1], 2, degree=0)
    >>> fit.breaks, fit.coefficients.ravel()
    (array([3.]), array([5., 1.]))
    """
    check_keywords(fit_piecewise, options, Options)
    space, limits = _space(degree, join), read_limits(options)
    if min_size is not None and not (isinstance(breaks, str) and breaks == "optimal"):
        raise ValueError(
            'min_size applies only to a search: leave it out, or use breaks="optimal".'
        )
    if isinstance(breaks, str):
        kernel = _finder(segments, space, breaks, min_size, limits)
        return PiecewiseFit(*fit_batch(kernel, x, y, options))
    count = _given_segments(core_shape("breaks", breaks, y, alone=False), segments)
    if count == 1:
        return PiecewiseFit(*fit_batch(EqualBreaks(1, space), x, y, options))
    return PiecewiseFit(
        *fit_batch(Piecewise(count, space), x, y, options, marks=("breaks", breaks))
    )
