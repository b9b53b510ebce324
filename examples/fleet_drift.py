"""The drift of a fleet of sensors, from a long table of readings at irregular times."""

import numpy as np
import pandas as pd

import jaxfit

rng = np.random.default_rng(0)
drift = pd.Series(rng.normal(0, 0.5, 2000), [f"S{i:04}" for i in range(2000)])
log = pd.DataFrame({"sensor": rng.choice(drift.index, 200_000)})
years = rng.random(len(log))
log["time"] = pd.Timestamp("2025-01-01", tz="Europe/Berlin") + pd.to_timedelta(years * 365.25, "D")
log["reading"] = 20 + log.sensor.map(drift) * years + rng.normal(0, 0.3, len(log))
log.loc[log.sensor == "S0007", "reading"] = np.nan

fit = jaxfit.fit_line(log.time, log.reading, by=log.sensor, unit="Y")
print(fit)

table = fit.to_pandas()
print("\nThe fastest risers:", table.nlargest(3, "slope")[["slope", "slope_stderr"]], sep="\n")
log["corrected"] = fit.residuals(log.time, log.reading, by=log.sensor)
print(f"\nScatter: {log.reading.std():.2f} raw, {log.corrected.std():.2f} less each sensor's line")
