"""Piecewise fits of four segments."""

import numpy as np
from harness import Peer, Row, assert_close, read

import jaxfit


def rows(scale):
    series, n = max(int(2_000 * scale), 50), 256
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, n)
    own_x = np.sort(rng.random((series, n)), axis=1)
    places = np.array([0.25, 0.5, 0.75]) + rng.uniform(-0.1, 0.1, (series, 3))
    segment = (x[:, None] >= places[:, None]).sum(axis=-1)
    levels, slopes = (np.take_along_axis(a, segment, 1) for a in rng.normal(size=(2, series, 4)))
    noise = 0.1 * rng.normal(size=(series, n))
    steps, ramps = levels + noise, levels + 4 * slopes * (x - 0.5) + noise
    kinks = np.cumsum(4 * slopes / n, axis=1) + noise
    waves = np.sin(8 * own_x + levels[:, :1]) + noise

    def fit(x, y, *segments, **options):
        result = jaxfit.fit_piecewise(x, y, *segments, **options)
        return result, result.breaks, *read(result)

    def same_cuts(ours, theirs):
        ends = np.searchsorted(x, ours[1][: len(theirs)])
        np.testing.assert_array_equal(ends, np.array(theirs)[:, :-1])

    def kernel_cpd():
        import ruptures

        search = ruptures.KernelCPD("linear", min_size=1)
        return [search.fit(y).predict(3) for y in steps[:50]]

    yield Row(
        "Four constant pieces, searched",
        lambda: fit(x, steps, 4, degree=0),
        [steps],
        [Peer("ruptures KernelCPD", kernel_cpd, same_cuts, "ruptures", 50 / series)],
        8,
    )

    def dynp():
        import ruptures_rs

        signals = (np.column_stack([y, x, np.ones(n)]) for y in ramps[:10])
        return [
            ruptures_rs.Dynp(model="linear", min_size=2, jump=1).fit(signal).predict(3)
            for signal in signals
        ]

    yield Row(
        "Four free lines, searched",
        lambda: fit(x, ramps, 4, join="free"),
        [ramps],
        [Peer("ruptures-rs Dynp", dynp, same_cuts, "ruptures_rs", 10 / series)],
        200,
    )

    def pwlf_fit():
        import pwlf

        models = [pwlf.PiecewiseLinFit(x, y, seed=0) for y in kinks[:4]]
        for model in models:
            model.fit(4)
        return np.array([model.ssr for model in models])

    def no_worse(ours, theirs):
        assert (ours[0].sse[: len(theirs)] <= 1.001 * theirs).all()

    yield Row(
        "Four continuous lines, searched",
        lambda: fit(x, kinks, 4),
        [kinks],
        [Peer("pwlf fit", pwlf_fit, no_worse, "pwlf", 4 / series)],
        1000,
    )

    breaks = [0.25, 0.5, 0.75]
    knots = np.r_[[0] * 4, breaks, [1] * 4]

    def lsq_splines():
        from scipy.interpolate import make_lsq_spline

        return [make_lsq_spline(*one, knots) for one in zip(own_x, waves, strict=True)]

    def same_curves(ours, theirs):
        assert_close(ours[0].predict(x), [spline(x) for spline in theirs])

    yield Row(
        "Cubic spline, given knots, own x",
        lambda: fit(own_x, waves, degree=3, breaks=breaks, join="smooth"),
        [own_x, waves],
        [Peer("loop of make_lsq_spline", lsq_splines, same_curves, "scipy")],
        10,
    )
