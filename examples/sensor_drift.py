"""The drift of 5,000 sensors, from a year of daily readings with gaps and dead channels."""

import numpy as np

import jaxfit

rng = np.random.default_rng(0)
dates = np.arange("2025-01-01", "2026-01-01", dtype="datetime64[D]")
drift = rng.normal(0, 0.5, (5000, 1))
readings = 20 + drift * np.arange(365) / 365.25 + rng.normal(0, 0.3, (5000, 365))
readings[rng.random(readings.shape) < 0.15] = np.nan
readings[1::250] = np.nan

fit = jaxfit.fit_line(dates, readings, unit="Y")
print(fit)

drifting = fit.p_values[:, 0] < 0.001
worst = np.nanargmax(abs(fit.slope))
lower, upper = fit[worst].interval(np.datetime64("2026-07-01"))
print(
    f"\n{drifting.sum():,} sensors drift. The worst is {worst}, by {fit.slope[worst]:+.2f} a year."
)
print(f"On 1 July 2026 it will read {lower:.2f} to {upper:.2f} (95% interval).")
