"""Which of several fits of the same data is the best, for each series."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfit.numerics.floats import AnyArray, namespace
from jaxfit.results.statistics import Statistics
from jaxfit.results.status import Status, has_curve

CRITERIA = ("bic", "aic", "adjusted_r2")


def choose(
    fits: Sequence[Statistics], criterion: str, min_r2: float | None
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The winner's position, each fit's score on a last axis, and where that is defined."""
    xp = namespace(*(fit.outcome.status for fit in fits))
    shape = fits[0].outcome.count.shape

    def table(values: Sequence[AnyArray]) -> AnyArray:
        """With each fit's values together in memory, which NumPy reduces far faster."""
        return xp.moveaxis(xp.stack([xp.broadcast_to(value, shape) for value in values]), 0, -1)

    pairs = [
        fit.adjusted_r2() if criterion == "adjusted_r2" else fit.information(criterion == "bic")
        for fit in fits
    ]
    scores, defined = (table(column) for column in zip(*pairs, strict=True))
    status = table([fit.outcome.status for fit in fits])
    ok, sizes = status == Status.OK.value, table([fit.of_kernel("size") for fit in fits])
    good = ok & (table([fit.dof for fit in fits]) > 0)
    costs = -scores if criterion == "adjusted_r2" else scores
    costs = xp.where(defined & (costs < math.inf), costs, np.finfo(scores.dtype).max)

    # Each rule names some fits and an order among them. The last rule that names any decides.
    rules = [(xp.ones_like(ok), sizes), (has_curve(status), costs), (ok, sizes), (good, costs)]
    rules.append((good & table([fit.is_exact() for fit in fits]), sizes))
    if min_r2 is not None:
        reaches = table([known & (r2 >= min_r2) for r2, known in (fit.r2() for fit in fits)])
        rules.append((good & reaches, xp.arange(len(fits))))
    index = xp.zeros(shape, np.int32)
    for named, order in rules:
        least: Any = math.inf
        for i in range(len(fits)):
            better = named[..., i] & (order[..., i] < least)
            index, least = xp.where(better, i, index), xp.where(better, order[..., i], least)
    return index.astype(np.int32), scores, defined
