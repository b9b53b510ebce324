"""Piecewise fits in NumPy, by methods that share nothing with the library's."""

import itertools

import numpy as np

import jaxfit
from jaxfit.numerics.floats import namespace


def lowest_power(degree, join):
    """Of x - break, in what a piece may add to the one before."""
    return {"free": 0, "continuous": 1, "smooth": degree}[join]


def design(x, breaks, degree, join):
    """The truncated power basis. It allows complex breaks, for derivatives."""
    added = range(lowest_power(degree, join), degree + 1)
    steps = [np.where(x >= b.real, (x - b) ** power, 0) for b in breaks for power in added]
    return np.column_stack([np.vander(x, degree + 1), *steps])


def solve(x, y, weights, breaks, degree, join):
    """The coefficients of `design`, and sse."""
    root = np.sqrt(weights)
    columns = design(x, breaks, degree, join) * root[:, None]
    coefficients = np.linalg.lstsq(columns, y * root)[0]
    return coefficients, np.sum((y * root - columns @ coefficients) ** 2)


def by_segment(coefficients, breaks, degree, join):
    """Each piece's coefficients of the powers of x, highest first."""
    pieces, rest = [coefficients[: degree + 1]], iter(coefficients[degree + 1 :])
    for place in breaks:
        piece, term = pieces[-1], np.eye(degree + 1)[-1]
        for power in range(degree + 1):
            if power >= lowest_power(degree, join):
                piece = piece + next(rest) * term
            term = np.append(term[1:], 0) - place * term
        pieces.append(piece)
    return np.array(pieces)


def piecewise_curve(x, coefficients, breaks):
    powers = np.vander(x, coefficients.shape[1])
    return np.sum(coefficients[np.searchsorted(breaks, x, side="right")] * powers, axis=1)


def widening(x, weights, place, bend, error, noise):
    """What a break's Gauss-Newton `error` is multiplied by, for the samples that it may pass."""
    passed = np.sum(weights * np.interp(x - place, [-2 * error, 0, 2 * error], [0, 0.5, 0]))
    return np.sqrt(1 + passed * (bend * error / noise) ** 2)


def fields(x, y, weights, breaks, degree, join, searched=False):
    """The fields of a fit at `breaks`, with those as parameters if they were `searched`."""
    coefficients, sse = solve(x, y, weights, breaks, degree, join)
    k = len(coefficients)
    free = np.append(coefficients, breaks if searched else [])

    def both(free):
        places = free[k:] if searched else np.asarray(breaks)
        params = np.append(by_segment(free[:k], places, degree, join), free[k:])
        return design(x, places, degree, join) @ free[:k], params

    steps = [both(free + step) for step in 1e-30j * np.eye(len(free))]
    curve, params = (np.stack(part, axis=1).imag * 1e30 for part in zip(*steps, strict=True))
    root = params @ np.linalg.pinv(curve * np.sqrt(weights)[:, None])
    noise = np.sqrt(sse / (len(y) - len(free)))
    if searched and lowest_power(degree, join) == 1:
        pieces = by_segment(coefficients, breaks, degree, join)
        bends = [
            np.polyval(np.polyder(d), b)
            for d, b in zip(np.diff(pieces, axis=0), breaks, strict=True)
        ]
        rows = root[-len(breaks) :]
        root = root + sum(
            (widening(x, weights, b, bend, noise * np.linalg.norm(row), noise) - 1)
            * np.outer(root @ row, row)
            / (row @ row)
            for b, bend, row in zip(breaks, bends, rows, strict=True)
        )
    covariance = root @ root.T * noise**2
    return {
        "params": both(free)[1],
        "covariance": covariance,
        "stderr": np.sqrt(np.diag(covariance)),
        "sse": sse,
        "r2": 1 - sse / np.sum(weights * (y - np.average(y, weights=weights)) ** 2),
        "rmse": np.sqrt(sse / weights.sum()),
    }


def best_kink(x, y, weights):
    """Hudson's method: the break of two lines is at a sample, or where two free lines cross."""
    places = list(np.unique(x)[2:-1])
    for place in list(places):
        (_, _, step, bend), _ = solve(x, y, weights, np.array([place]), 1, "free")
        places.append(np.clip(place - step / bend, places[0], np.unique(x)[-2]))
    return np.array([min(places, key=lambda b: solve(x, y, weights, [b], 1, "continuous")[1])])


def brute_force(x, y, weights, segments, degree, min_size):
    """The breaks and sse of the best free pieces, from trying every partition."""
    values = np.unique(x)

    def piece(first, stop):
        inside = (x >= values[first]) & (x <= values[stop - 1])
        scaled = (x[inside] - x[inside].mean()) / (np.ptp(x[inside]) or 1)
        return solve(scaled, y[inside] - y[inside][0], weights[inside], [], degree, "free")[1]

    pairs = itertools.combinations(range(len(values) + 1), 2)
    costs = {(i, j): piece(i, j) if j - i >= min_size else np.inf for i, j in pairs}
    sse, cuts = min(
        (sum(map(costs.get, itertools.pairwise((0, *cuts, len(values))))), cuts)
        for cuts in itertools.combinations(range(1, len(values)), segments - 1)
    )
    return values[list(cuts)], sse


def contract_rows(model):
    """Rows for the contract suite, whose class is `model`."""
    knots = np.array([1.31, 2.72])

    class Piecewise(model):
        def reference(self, x, y, weights):
            return self.solve(x, y, weights, everything=True)

    def row(name, fit, find, degree, join, coefficients, breaks, searched):
        def solve(x, y, weights, everything=False):
            found = fields(x, y, weights, find(x, y, weights), degree, join, searched)
            return found if everything else found["params"]

        def curve(x, params):
            pieces = params[: (len(breaks) + 1) * (degree + 1)].reshape(-1, degree + 1)
            return piecewise_curve(x, pieces, params[pieces.size :] if searched else breaks)

        pieces = by_segment(np.array(coefficients, float), breaks, degree, join)
        truth = tuple(np.append(pieces, breaks if searched else []))
        return Piecewise(name, fit, curve, truth, solve, rtol=1e-8)

    def spline(x, y, **options):
        # The suite rescales x by powers of ten, and the knots have to follow.
        xp = namespace(x)
        unit = 10 ** xp.round(xp.log10(xp.nanmax(x) / 4))
        return jaxfit.fit_piecewise(x, y, degree=2, join="smooth", breaks=knots * unit, **options)

    def kink(x, y, **options):
        return jaxfit.fit_piecewise(x, y, 2, **options)

    return [
        row("spline", spline, lambda *_: knots, 2, "smooth", (1, -2, 1, -3, 4), knots, False),
        row("kink", kink, best_kink, 1, "continuous", (2, 1, -3), knots[:1], True),
    ]
