"""Why "refined" is the default: each method's error against noise. Needs matplotlib."""

import numpy as np
from matplotlib.figure import Figure

import jaxfit

x = np.linspace(0, 5, 256)
rates = np.array([-4, -0.5])
noise = np.geomspace(1e-6, 0.1, 11)
y = np.exp(np.outer(x, rates)).sum(axis=1)
y = y + noise[:, None, None] * np.random.default_rng(0).normal(size=(len(noise), 300, len(x)))

figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
errors = {}
for method, style in (("differential", "s-"), ("integral", "o-"), ("refined", ".--")):
    fit = jaxfit.fit_exponentials(x, y, 2, method=method)
    # A series with no answer counts as wholly wrong.
    error = np.nan_to_num(abs(fit.rates / rates - 1).max(axis=-1), nan=1)
    errors[method] = np.median(error, axis=1)
    axes.loglog(noise, errors[method], style, label=method)
axes.set(xlabel="Noise, for two amplitudes of 1", ylabel="Median relative error of the worse rate")
axes.legend()
figure.savefig("decay_methods.png", dpi=100)
print("Wrote decay_methods.png")
