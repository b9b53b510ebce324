"""Laying out the parameters of several models as those of one."""

from collections.abc import Sequence
from typing import Any

from jaxfit.models.exponentials.kernel import Exponentials
from jaxfit.models.exponentials.terms import Terms
from jaxfit.models.line import Line
from jaxfit.models.piecewise.kernel import Piecewise
from jaxfit.models.piecewise.pieces import Space
from jaxfit.models.piecewise.searches import FreeBreaks
from jaxfit.models.polynomial import Polynomial
from jaxfit.models.regression import Regression
from jaxfit.models.selection.kernel import Choice


def _family(kernels: Sequence[Any]) -> Any:
    """A kernel that has every parameter of the others, if they are of one kind."""
    if all(isinstance(kernel, Line) for kernel in kernels):
        return Line()
    if all(isinstance(kernel, Polynomial) for kernel in kernels):
        return Polynomial(max(kernel.degree for kernel in kernels))
    if all(isinstance(kernel, Regression) for kernel in kernels):
        return Regression(max(k.predictors for k in kernels), any(k.intercept for k in kernels))
    if all(hasattr(kernel, "terms") and isinstance(kernel.terms, Terms) for kernel in kernels):
        terms = Terms(max(k.terms.number for k in kernels), any(k.terms.offset for k in kernels))
        return Exponentials(terms, "refined", None, None)
    if all(isinstance(kernel, Piecewise) for kernel in kernels):
        shape = max(k.segments for k in kernels), Space(max(k.space.degree for k in kernels), 1)
        return FreeBreaks(*shape, 1) if any(k.searched for k in kernels) else Piecewise(*shape)
    return None


def _is_zero(kernel: Any, name: str) -> bool:
    """Whether a parameter that `kernel` lacks is one that it holds at 0, as a higher power."""
    if isinstance(kernel, Piecewise):
        return name.startswith("c") and name.replace(name[: name.index("[")], "c0") in kernel.names
    return isinstance(kernel, Polynomial) or name in ("offset", "intercept")


def lay_out(kernels: Sequence[Any]) -> tuple[Choice, list[list[bool]]]:
    """The selection's kernel, and for each candidate which of its absent parameters are 0.

    Models of different kinds share a place for each name that they have in common.
    """
    family = _family([getattr(kernel, "family", kernel) for kernel in kernels])
    as_powers = type(family) is Polynomial
    own = [("c1", "c0") if as_powers and k.names == Line().names else k.names for k in kernels]
    layout = family.names if family else tuple(dict.fromkeys(n for names in own for n in names))
    rows = tuple(tuple(names.index(n) if n in names else -1 for n in layout) for names in own)
    zeros = [
        [
            family is not None and _is_zero(getattr(kernel, "family", kernel), name)
            for name in layout
        ]
        for kernel in kernels
    ]
    return Choice(tuple(kernels), layout, rows, family), zeros
