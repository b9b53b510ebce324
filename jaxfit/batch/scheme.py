"""The loss that a fit minimises, and what its errors assume of the noise."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxfit.batch.kernel import Kernel
from jaxfit.batch.options import one_of, read_limits, whole_number

LOSSES = ("squares", "huber", "tukey", "poisson")
ERRORS = ("independent", "heteroskedastic", "autocorrelated")


class Scheme(NamedTuple):
    loss: str = "squares"
    errors: str = "independent"
    lags: int | None = None
    max_steps: int | None = None
    """Of the reweighting, as is `tolerance`."""
    tolerance: float | None = None

    @property
    def robust(self) -> bool:
        return self.loss in ("huber", "tukey")

    @property
    def counts(self) -> bool:
        return self.loss == "poisson"

    @property
    def sandwich(self) -> bool:
        return self.errors != "independent"

    def __str__(self) -> str:
        lags = "" if self.lags is None else f", lags: {self.lags}"
        return f"loss: {self.loss}, errors: {self.errors}{lags}"


def _choice(options: Mapping[str, Any], name: str, choices: tuple[str, ...]) -> str:
    return choices[0] if options.get(name) is None else one_of(name, options[name], choices)


def read_request(options: Mapping[str, Any]) -> Scheme:
    """What the options ask for, of any model. A kernel that iterates is built from this."""
    loss, errors = _choice(options, "loss", LOSSES), _choice(options, "errors", ERRORS)
    lags = options.get("lags")
    lags = None if lags is None else whole_number("lags", lags, 0, 2**30)
    if lags is not None and errors != "autocorrelated":
        raise ValueError('lags applies only with errors="autocorrelated".')
    if loss == "poisson" and options.get("sigma") is not None:
        raise ValueError('loss="poisson" takes the noise from the counts: leave sigma out.')
    return Scheme(loss, errors, lags, *read_limits(options))


def read_scheme(kernel: Kernel, options: Mapping[str, Any]) -> Scheme:
    """The request, if this kernel can meet it. It keeps its limits only for a robust loss."""
    request = read_request(options)
    scheme = request if request.robust else request._replace(max_steps=None, tolerance=None)
    if not kernel.optimal and scheme != Scheme():
        raise ValueError(
            'A closed form has no loss and no errors: with either option, use method="refined".'
        )
    if scheme.counts and not kernel.counts:
        raise ValueError(
            'loss="poisson" applies to fit_exponentials and fit_curve. Write this model as a'
            " function, and give it to fit_curve."
        )
    if scheme != request and not kernel.iterates:
        raise ValueError("max_steps and tolerance don't apply to this fit, which doesn't iterate.")
    return scheme
