"""Fit thousands to millions of independent series at once, with JAX."""

from jaxfit.batch.options import Options, SampleOptions
from jaxfit.models.curve import CurveFit, fit_curve
from jaxfit.models.exponentials import ExponentialsFit, fit_exponentials
from jaxfit.models.line import LineFit, fit_line
from jaxfit.models.piecewise import PiecewiseFit, fit_piecewise
from jaxfit.models.polynomial import PolynomialFit, fit_polynomial
from jaxfit.models.regression import RegressionFit, fit_regression
from jaxfit.models.selection import Selection, select
from jaxfit.results.fit import Fit
from jaxfit.results.status import Status

__version__ = "0.1.0"

__all__ = [
    "CurveFit",
    "ExponentialsFit",
    "Fit",
    "LineFit",
    "Options",
    "PiecewiseFit",
    "PolynomialFit",
    "RegressionFit",
    "SampleOptions",
    "Selection",
    "Status",
    "fit_curve",
    "fit_exponentials",
    "fit_line",
    "fit_piecewise",
    "fit_polynomial",
    "fit_regression",
    "select",
]
