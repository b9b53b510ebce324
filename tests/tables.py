"""Data that follow from a formula."""

import numpy as np


def specific_heat():
    """Of oxygen, from the GRI-Mech 3.0 coefficients: two quartics that meet at 1000 K."""
    kelvin = np.arange(300, 3500)
    low = [3.24372837e-12, -9.68129509e-9, 9.84730201e-6, -2.99673416e-3, 3.78245636]
    high = [-2.16717794e-14, 2.09470555e-10, -7.57966669e-7, 1.48308754e-3, 3.28253784]
    heat = np.where(kelvin <= 1000, np.polyval(low, kelvin), np.polyval(high, kelvin))
    return kelvin, 266.048 * heat
