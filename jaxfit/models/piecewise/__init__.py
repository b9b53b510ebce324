"""Piecewise polynomials, with breaks that are given, equal or searched for."""

from jaxfit.models.piecewise.interface import PiecewiseFit, fit_piecewise

__all__ = ["PiecewiseFit", "fit_piecewise"]
