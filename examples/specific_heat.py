"""Three ways to fit oxygen's specific heat: a higher degree, equal pieces, and searched breaks."""

import numpy as np

import jaxfit

# The GRI-Mech 3.0 table is two quartics that meet at 1000 K. The fits are not told so.
kelvin = np.arange(300, 3500)
cool = [3.24372837e-12, -9.68129509e-9, 9.84730201e-6, -2.99673416e-3, 3.78245636]
hot = [-2.16717794e-14, 2.09470555e-10, -7.57966669e-7, 1.48308754e-3, 3.28253784]
heat = 266.048 * np.where(kelvin <= 1000, np.polyval(cool, kelvin), np.polyval(hot, kelvin))

fits = {f"Degree {degree}": jaxfit.fit_polynomial(kelvin, heat, degree) for degree in (1, 2, 3, 9)}
cubics = jaxfit.fit_piecewise(kelvin, heat, 8, degree=3, join="free", breaks="equal")
quartics = jaxfit.fit_piecewise(kelvin, heat, 2, degree=4, join="free")
fits |= {"Eight equal cubics": cubics, "Two searched quartics": quartics}

print(f"{'':22}{'Parameters':>11}{'R²':>8}{'Worst error':>13}")
for name, fit in fits.items():
    worst = abs(fit.residuals(kelvin, heat)).max()
    print(f"{name:22}{fit.count - fit.dof:11}{fit.r2:8.4f}{worst:13.2g}")
print(f"\nThe second quartic begins at {quartics.breaks[0]:.0f} K.")
