"""A fluorescence lifetime image from a few hundred photons in each pixel."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxfit

row, column = np.mgrid[-1:1:96j, -1:1:96j]
lifetime = np.where(np.hypot(row - 0.2, column + 0.25) < 0.35, 1.2, 2.5 + 0.6 * column)
brightness = 40 * np.exp(-((np.hypot(row, column) / 0.85) ** 12))
time = np.linspace(0, 12, 64)
decays = np.exp(-time / lifetime[..., None]) * (2.5 / lifetime[..., None])
counts = np.random.default_rng(0).poisson(brightness[..., None] * decays)

fit = jaxfit.fit_exponentials(time, counts, 1, loss="poisson")
print(fit)
sharp = fit.ok & (fit.time_constant_stderr[..., 0] < 0.15 * fit.time_constants[..., 0])
image = np.where(sharp, fit.time_constants[..., 0], np.nan)

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 2.9), layout="constrained")
figure.colorbar(left.imshow(counts.sum(-1), cmap="gray"), label="photons")
figure.colorbar(middle.imshow(image, vmin=1, vmax=3.2), label="lifetime, ns")
for pixel, colour in [((57, 36), "C4"), ((36, 72), "C1")]:
    middle.plot(*pixel[::-1], "o", color=colour, markeredgecolor="white")
    right.plot(time, counts[pixel], ".", time, fit[pixel].predict(time), color=colour)
left.set(title="Counts", xticks=[], yticks=[])
middle.set(title=f"{image.size:,} fits in one call", xticks=[], yticks=[])
right.set(title="Two of the pixels", xlabel="time, ns", ylabel="photons")
if __name__ == "__main__":
    figure.savefig(sys.argv[1] if sys.argv[1:] else "lifetime_image.png", dpi=90)
