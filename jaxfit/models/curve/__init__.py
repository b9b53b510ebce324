"""Any pointwise model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from jaxfit.batch.engine import fit_batch
from jaxfit.batch.options import Data, Options, check_keywords
from jaxfit.batch.scheme import read_request
from jaxfit.models.bounds import read_bounds
from jaxfit.models.curve.arguments import read_parameters
from jaxfit.models.curve.kernel import UserCurve, given_key
from jaxfit.models.curve.model import read_model
from jaxfit.models.curve.tracing import Call
from jaxfit.numerics.floats import AnyArray
from jaxfit.results.fit import Fit
from jaxfit.results.statistics import Statistics


class CurveFit(Fit):
    """The result of `fit_curve`.

    >>> import jaxfit
    >>> fit = jaxfit.fit_curve(lambda x, a, b: a * x / (b + x), [0, 1, 2, 6], [0, 4, 6, 9], [10, 1])
    >>> fit.values["a"].round(6)
    np.float64(12.0)
    """

    _parameter_fields = ("values",)

    @property
    def values(self) -> dict[str, AnyArray]:
        """Each parameter by its name, with the batch shape."""
        return {name: self._read(Statistics.params, i) for i, name in enumerate(self.param_names)}


def fit_curve(
    model: Callable[..., Any],
    x: Data | tuple[Data, ...],
    y: Data,
    start: Sequence[Data] | Mapping[str, Data],
    *,
    bounds: Mapping[str, tuple[Data | None, Data | None]] | None = None,
    fixed: Mapping[str, Data] | None = None,
    **options: Unpack[Options],
) -> CurveFit:
    """Fit y = model(x, *params) to each series, by descending from `start`.

    Args:
        model: A JAX function of one sample's x and up to 100 scalar parameters, which returns a
            scalar. It is given x itself, less the origin for dates or if `origin` is given.
        x: (n,) if all series share it, or with the axes of y. For several independent
            variables, a tuple of those; the model is then given a tuple.
        y: (..., n). NaN marks a gap.
        start: In the model's order, or a dict by name. Here, and in `bounds` and `fixed`, a value
            is one number or one for each series.
        bounds: (lower, upper) by name, with None for no bound.
        fixed: By name, the values of parameters that are not fitted.
        **options: Those of every fit; see `Options`.

    >>> import jaxfit
    >>> def saturation(x, top, half):
    ...     return top * x / (half + x)
    >>> fit = jaxfit.fit_curve(saturation, [0, 1, 2, 6], [0, 4, 6, 9], start=[10, 1])
    >>> fit.params.round(6), fit.param_names
    (array([12.,  2.]), ('top', 'half'))
    """
    check_keywords(fit_curve, options, Options)
    names, keywords, start, fixed = read_parameters(model, start, fixed)
    # A tuple of numbers is one variable.
    several = isinstance(x, tuple) and any(getattr(v, "ndim", hasattr(v, "__len__")) for v in x)
    if several and (options.get("origin") is not None or options.get("unit") is not None):
        raise ValueError("origin and unit apply to a single variable, but x is a tuple of several.")
    function, constants = read_model(Call(model, len(names), keywords, len(x) if several else None))
    asked = read_request(options)
    kernel = UserCurve(
        asked.counts, asked.max_steps, asked.tolerance, function, names, frozenset(fixed)
    )
    given = read_bounds(bounds, names)
    for option, values in (("start", start), ("fixed", fixed)):
        given |= {given_key(option, name): value for name, value in values.items()}
    return CurveFit(*fit_batch(kernel, x, y, options, given=given, constants=constants))
