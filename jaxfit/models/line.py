"""Straight lines."""

from dataclasses import dataclass
from typing import Unpack

from jaxfit.batch.engine import fit_batch
from jaxfit.batch.options import Data, Options, check_keywords
from jaxfit.models.polynomial import Polynomial
from jaxfit.numerics.floats import AnyArray
from jaxfit.results.fit import Fit
from jaxfit.results.statistics import Statistics


@dataclass(frozen=True)
class Line(Polynomial):
    """At degree 1 the basis is 1 and x less its middle: the centred normal equations."""

    degree: int = 1

    @property
    def names(self) -> tuple[str, ...]:
        return "slope", "intercept"

    @property
    def formula(self) -> str:
        return "slope·u + intercept"


class LineFit(Fit):
    """The result of `fit_line`. `slope` and `intercept` have the batch shape.

    >>> import jaxfit
    >>> jaxfit.fit_line([0, 1, 2, 3], [[1, 3, 5, 7], [0, 1, 2, 9]]).slope
    array([2. , 2.8])
    """

    _parameter_fields = ("slope", "intercept")

    @property
    def slope(self) -> AnyArray:
        """The change of y for each unit of u."""
        return self._read(Statistics.params, 0)

    @property
    def intercept(self) -> AnyArray:
        """The line's value at the origin."""
        return self._read(Statistics.params, 1)


def fit_line(x: Data, y: Data, **options: Unpack[Options]) -> LineFit:
    """Fit y = slope·u + intercept to each series by least squares, where u = x - origin.

    Args:
        x: (n,) if all series share it, or with the axes of y. Numbers, dates or durations.
        y: (..., n). NaN marks a gap.
        **options: `weights`, `sigma`, `where`, `axis`, `by`, `origin` and more; see `Options`.

    >>> import jaxfit
    >>> fit = jaxfit.fit_line([0, 1, 2, 3], [[0, 1, 2, 9], [1, 3, 5, None]])
    >>> fit.slope, fit.intercept
    (array([2.8, 2. ]), array([-1.2,  1. ]))
    """
    check_keywords(fit_line, options, Options)
    return LineFit(*fit_batch(Line(), x, y, options))
