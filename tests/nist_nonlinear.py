"""The models of NIST's nonlinear reference problems, and a reader for their files."""

import re

import jax.numpy as jnp
import numpy as np
from jax.numpy import exp, pi


def rise(x, b1, b2):
    return b1 * (1 - exp(-b2 * x))


def chwirut(x, b1, b2, b3):
    return exp(-b1 * x) / (b2 + b3 * x)


def gauss(x, b1, b2, b3, b4, b5, b6, b7, b8):
    return b1 * exp(-b2 * x) + b3 * exp(-(((x - b4) / b5) ** 2)) + b6 * exp(-(((x - b7) / b8) ** 2))


def lanczos(x, b1, b2, b3, b4, b5, b6):
    return b1 * exp(-b2 * x) + b3 * exp(-b4 * x) + b5 * exp(-b6 * x)


def rational(x, *b):
    top, bottom = b[: len(b) // 2 + 1], (1, *b[len(b) // 2 + 1 :])
    return sum(c * x**i for i, c in enumerate(top)) / sum(c * x**i for i, c in enumerate(bottom))


def enso(x, b1, b2, b3, b4, b5, b6, b7, b8, b9):
    waves = (12, b2, b3), (b4, b5, b6), (b7, b8, b9)
    return b1 + sum(c * jnp.cos(2 * pi * x / p) + s * jnp.sin(2 * pi * x / p) for p, c, s in waves)


MODELS = {
    "Bennett5": lambda x, b1, b2, b3: b1 * (b2 + x) ** (-1 / b3),
    "BoxBOD": rise,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda x, b1, b2: b1 * x**b2,
    "ENSO": enso,
    "Eckerle4": lambda x, b1, b2, b3: b1 / b2 * exp(-0.5 * ((x - b3) / b2) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda x, b1, b2, b3, b4: b1 * (x**2 + x * b2) / (x**2 + x * b3 + b4),
    "MGH10": lambda x, b1, b2, b3: b1 * exp(b2 / (x + b3)),
    "MGH17": lambda x, b1, b2, b3, b4, b5: b1 + b2 * exp(-x * b4) + b3 * exp(-x * b5),
    "Misra1a": rise,
    "Misra1b": lambda x, b1, b2: b1 * (1 - (1 + b2 * x / 2) ** -2),
    "Misra1c": lambda x, b1, b2: b1 * (1 - (1 + 2 * b2 * x) ** -0.5),
    "Misra1d": lambda x, b1, b2: b1 * b2 * x / (1 + b2 * x),
    "Nelson": lambda x, b1, b2, b3: b1 - b2 * x[0] * exp(-b3 * x[1]),
    "Rat42": lambda x, b1, b2, b3: b1 / (1 + exp(b2 - b3 * x)),
    "Rat43": lambda x, b1, b2, b3, b4: b1 / (1 + exp(b2 - b3 * x)) ** (1 / b4),
    "Roszman1": lambda x, b1, b2, b3, b4: b1 - b2 * x - jnp.arctan(b3 / (x - b4)) / pi,
    "Thurber": rational,
}

GROUPS = [
    ["BoxBOD", "DanWood", "Misra1a", "Misra1b", "Misra1c", "Misra1d"],
    ["Bennett5", "Chwirut1", "Chwirut2", "Eckerle4", "MGH10", "Rat42"],
    ["Nelson"],
    ["MGH09", "Rat43", "Roszman1"],
    ["Kirby2", "MGH17"],
    ["Lanczos1", "Lanczos2", "Lanczos3"],
    ["Hahn1", "Thurber"],
    ["Gauss1", "Gauss2", "Gauss3"],
    ["ENSO"],
]
"""By their numbers of parameters and of variables."""


def read(folder, name):
    """x, y, the two starts (k, 2), the certified values and their standard errors."""
    text = (folder / "nist_nonlinear" / f"{name}.dat").read_text()
    table = np.array(re.findall(r"b\d+ =" + r"\s+(\S+)" * 4 + r"\s*\n", text), float)
    first, last = map(int, re.search(r"Data\s+\(lines (\d+) to\s+(\d+)", text).groups())
    y, *x = np.loadtxt(text.splitlines()[first - 1 : last]).T
    x, y = (tuple(x), np.log(y)) if name == "Nelson" else (x[0], y)
    return x, y, table[:, :2], table[:, 2], table[:, 3]
