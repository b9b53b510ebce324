"""How the fit of one series ended."""

from enum import IntEnum

from jaxfit.numerics.floats import AnyArray


class Status(IntEnum):
    """The codes in `fit.status`, which has one for each series.

    >>> import jaxfit
    >>> fit = jaxfit.fit_line([0, 1, 2], [[1, 3, 5], [1, None, None]])
    >>> [jaxfit.Status(code).name for code in fit.status]
    ['OK', 'TOO_FEW_POINTS']
    """

    OK = 0
    TOO_FEW_POINTS = 1
    INVALID_INPUT = 2
    SINGULAR = 3
    UNRESOLVED = 4
    NOT_CONVERGED = 5
    OSCILLATING = 6
    PRECISION_LOSS = 7


ADVICE = {
    Status.TOO_FEW_POINTS: "fewer samples than the model needs; try a simpler one",
    Status.INVALID_INPUT: (
        "an infinity, a negative weight or count, a sigma of 0 or less (for counts, use"
        ' loss="poisson"), unordered breaks or bounds, or a start at which the model is not finite;'
        " set bad samples to NaN, or leave them out with where="
    ),
    Status.SINGULAR: "the data don't determine every parameter; try a simpler model",
    Status.UNRESOLVED: "the data don't support or separate every term; try fewer terms",
    Status.NOT_CONVERGED: (
        "the iteration reached max_steps, or found no step that lowers the cost; try another start,"
        " a simpler model, or a larger max_steps"
    ),
    Status.OSCILLATING: 'the closed form found complex rates; try method="refined"',
    Status.PRECISION_LOSS: (
        "the dtype can't hold a parameter or its error, or can't resolve x; pass origin=\"first\","
        " rescale x and y, or use float64. JAX rounds x to 32 bits, so keep timestamps in NumPy"
        " and close over them under jit"
    ),
}


def has_curve(status: AnyArray) -> AnyArray:
    """Where a fit found some curve, so that its sums of squares and predictions mean something."""
    return (
        has_errors(status)
        | (status == Status.SINGULAR.value)
        | (status == Status.NOT_CONVERGED.value)
        | (status == Status.PRECISION_LOSS.value)
    )


def has_errors(status: AnyArray) -> AnyArray:
    """Where the curve is the one optimum, which has standard errors and gradients."""
    return (status == Status.OK.value) | (status == Status.UNRESOLVED.value)
