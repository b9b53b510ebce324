"""The best of several fits, for each series."""

import math
import numbers
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np

from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.batch.dispatch import Place
from jaxfit.batch.options import one_of
from jaxfit.interop.labels import Dimension
from jaxfit.interop.lifting import lift
from jaxfit.models.curve import CurveFit
from jaxfit.models.exponentials import ExponentialsFit
from jaxfit.models.line import LineFit
from jaxfit.models.piecewise import PiecewiseFit
from jaxfit.models.polynomial import PolynomialFit
from jaxfit.models.regression import RegressionFit
from jaxfit.models.selection.families import lay_out
from jaxfit.models.selection.merging import merge
from jaxfit.numerics.floats import AnyArray, namespace
from jaxfit.results.criteria import CRITERIA
from jaxfit.results.fit import Fit
from jaxfit.results.statistics import Defined, Statistics
from jaxfit.results.status import has_curve


class _WinnerStatistics(Statistics):
    def of_kernel(self, name: str) -> Any:
        return self.outcome.estimate.curve.basis.facts[name]


def _scores(statistics: Statistics) -> Defined:
    basis = statistics.outcome.estimate.curve.basis
    return basis.scores, basis.scored


class Selection(Fit):
    """The result of `select`: each series' winning fit.

    If all the fits are of one family, it has that family's named results too.

    >>> import jaxfit
    >>> x, y = [0, 1, 2, 3, 4], [[1, 3, 5, 7, 9], [0, 1, 4, 9, 16]]
    >>> best = jaxfit.select([jaxfit.fit_polynomial(x, y, degree) for degree in (1, 2)])
    >>> best.scores.shape, best.coefficients.shape
    ((2, 2), (2, 3))
    """

    _derived_fields: tuple[str, ...] = ("index", "scores")

    @cached_property
    def _statistics(self) -> Statistics:
        return _WinnerStatistics(self._outcome, self._setting)

    @property
    def index(self) -> AnyArray:
        """The winner's position in the list of fits."""
        return self._deliver(self._outcome.estimate.curve.basis.index)

    @property
    def scores(self) -> AnyArray:
        """The criterion for every fit, (..., len(fits)). Lower is better, but for `adjusted_r2`."""
        return self._read(_scores, axes=[Dimension("fit")])


class LineSelection(Selection, LineFit):
    pass


class PolynomialSelection(Selection, PolynomialFit):
    pass


class RegressionSelection(Selection, RegressionFit):
    pass


class ExponentialsSelection(Selection, ExponentialsFit):
    pass


class CurveSelection(Selection, CurveFit):
    pass


class PiecewiseSelection(Selection, PiecewiseFit):
    @property
    def _kernel(self) -> Any:
        return self._setting.kernel.family  # type: ignore[attr-defined]

    @staticmethod
    def _places(statistics: Statistics, shift: AnyArray = 0) -> Defined:
        edges = statistics.outcome.estimate.curve.basis.edges
        known = edges < math.inf
        places = namespace(edges).where(known, edges, 0) - shift
        return places, known & has_curve(statistics.outcome.status)[..., None]


_FAMILIES: dict[Any, type[Selection]] = {
    LineFit: LineSelection,
    (LineFit, PolynomialFit): PolynomialSelection,
    RegressionFit: RegressionSelection,
    ExponentialsFit: ExponentialsSelection,
    CurveFit: CurveSelection,
    PiecewiseFit: PiecewiseSelection,
}


def _check_alike(fits: list[Fit]) -> None:
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        found = ", ".join(type(fit).__name__ for fit in fits) or "none"
        raise TypeError(f"fits must be a list of results of fit_* calls, but holds {found}.")
    aspects = {
        "batch shapes": lambda fit: fit.shape,
        "losses": lambda fit: fit._setting.scheme.loss,
        "kinds of errors": lambda fit: fit._setting.scheme.errors,
        "uses of sigma": lambda fit: fit._setting.absolute,
        "axes": lambda fit: fit._setting.axis,
        "units of x": lambda fit: fit._setting.clock,
        "precisions": lambda fit: str(fit._outcome.scale.dtype),
    }
    for name, aspect in aspects.items():
        values = dict.fromkeys(map(aspect, fits))
        if len(values) > 1:
            raise ValueError(
                f"The fits have different {name}: {', '.join(map(str, values))}. select compares"
                " fits of the same data, made with the same options."
            )


@disable_strict_checks()
def select(
    fits: Iterable[Fit],
    *,
    criterion: Literal["bic", "aic", "adjusted_r2"] = "bic",
    min_r2: float | None = None,
) -> Any:
    """Choose for each series the best of several fits of the same data, as a `Selection`.

    A fit that is not OK, or has no degrees of freedom, never wins over a good one. Among fits that
    are exact to rounding, the one with the fewest parameters wins.

    Args:
        fits: Results of one batch shape, made with the same loss and options.
        criterion: What to compare.
        min_r2: The first fit that reaches this `r2` wins. Where none does, the criterion decides.

    >>> import jaxfit
    >>> x, y = [0, 1, 2, 3, 4], [[1, 3, 5, 7, 9], [0, 1, 4, 9, 16]]
    >>> best = jaxfit.select([jaxfit.fit_polynomial(x, y, degree) for degree in (1, 2)])
    >>> best.index, best.predict(5)
    (array([0, 1], dtype=int32), array([11., 25.]))
    """
    fits = [fits] if isinstance(fits, Fit) else list(fits)
    one_of("criterion", criterion, CRITERIA)
    if min_r2 is not None and not (isinstance(min_r2, numbers.Real) and 0 <= min_r2 <= 1):
        raise ValueError(f"min_r2 must be a number from 0 to 1, such as 0.95, not {min_r2!r}.")
    place = next((fit._place for fit in fits if getattr(fit, "_place", Place()).jax), None)
    if any(
        isinstance(leaf, jax.Array)
        for f in fits
        for leaf in jax.tree.leaves(getattr(f, "_outcome", None))
    ):
        fits = jax.tree.map(jax.numpy.asarray, fits)
    _check_alike(fits)

    kernel, zeros = lay_out([fit._setting.kernel for fit in fits])
    kinds = (s for kind, s in _FAMILIES.items() if all(isinstance(fit, kind) for fit in fits))
    kind = next(kinds, Selection)
    labels = fits[0]._labels.shared_with([fit._labels for fit in fits])
    shells = [(type(fit), fit._setting._replace(labels=None)) for fit in fits]

    def merged(*outcomes: Any) -> Any:
        own = [cls(o, setting, Place()) for (cls, setting), o in zip(shells, outcomes, strict=True)]
        edges = None
        with np.errstate(all="ignore"):
            if kind is PiecewiseSelection:
                places = [fit._places(fit._statistics) for fit in own]  # type: ignore[union-attr]
                edges = [namespace(known).where(known, at, math.inf) for at, known in places]
            return merge(kernel, [fit._statistics for fit in own], zeros, edges, criterion, min_r2)

    outcome = lift(merged, len(fits[0].shape), *(fit._outcome for fit in fits))
    setting = fits[0]._setting._replace(kernel=kernel, labels=fits[0]._setting.labels and labels)
    best = kind(outcome, setting, place or fits[0]._place)
    return best if fits[0]._fill is None else best.filled(fits[0]._fill, setting.kept_statuses)
