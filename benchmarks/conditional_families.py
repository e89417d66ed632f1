"""Generated data in which x and y are independent given z, with an optional link from x to y."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

LINKS = ("mean", "scale", "non-monotone")


def draw_autoregression(rng, coefficient, *shape):
    noise = rng.normal(size=(shape[0] + 200, *shape[1:])) * np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], noise, axis=0)[200:]


def draw_family(name, rng, n_samples, n_dims):
    """Return x, z, the noise of y, and the function from that noise to y."""
    z, (e, noise) = rng.normal(size=(n_samples, n_dims)), rng.normal(size=(2, n_samples))
    weights = rng.uniform(0.5, 1.5, (2, n_dims))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    if name in ("heavy-tailed", "Cauchy noise"):
        z = rng.standard_t(3, z.shape)
        e, noise = rng.standard_t(2 if name == "heavy-tailed" else 1, (2, n_samples))
    elif name in ("autocorrelated", "slow nonlinear"):
        coefficient = 0.8 if name == "autocorrelated" else 0.9
        z = draw_autoregression(rng, coefficient, n_samples, n_dims)
        e, noise = draw_autoregression(rng, coefficient, n_samples, 2).T
    elif name == "heavy-tailed index":
        z = rng.standard_t(2, z.shape)
    elif name == "discrete":
        z = rng.integers(-1, 2, z.shape).astype(float)
    elif name == "uniform product":
        z = rng.uniform(-1.7, 1.7, z.shape)
    elif name == "skewed":
        z, (e, noise) = rng.exponential(size=z.shape), rng.exponential(size=(2, n_samples)) - 1
    u, v = weights @ z.T
    additive = np.sin(2 * z).sum(axis=1) / np.sqrt(n_dims)
    product, radius = z[:, 0] * z[:, -1], np.sqrt(np.square(z).mean(axis=1))
    largest = z.max(axis=1)
    x, to_y = {
        "linear": lambda: (u + e, lambda r: v + r),
        "nonlinear": lambda: (np.sin(2 * u) + 0.5 * e, lambda r: v**2 + np.sin(2 * v) + 0.5 * r),
        "heteroscedastic": lambda: (u + np.exp(u / 2) * e, lambda r: v + (0.3 + np.abs(v)) * r),
        "non-additive": lambda: (np.tanh(u + e), lambda r: (v + product / 2 + r) ** 3),
        "heavy-tailed": lambda: (u + e, lambda r: np.abs(v) + r),
        "discrete": lambda: (np.digitize(u + product + e, [-1, 0, 1]), lambda r: 1 * (v + r > 0)),
        "autocorrelated": lambda: (u + e, lambda r: np.tanh(v) + r),
        "additive": lambda: (additive + 0.5 * e, lambda r: additive + radius**2 + 0.5 * r),
        "radial scale": lambda: (radius * e, lambda r: np.cos(v) + radius * r),
        "uniform product": lambda: (product + 0.5 * e, lambda r: np.exp((product + u + r) / 2)),
        "Cauchy noise": lambda: (2 * np.tanh(u) + e, lambda r: v + r),
        "skewed": lambda: (np.log1p(u) * (3 + e), lambda r: np.sqrt(v) * 2 + r),
        "counts": lambda: (rng.poisson(np.exp(u / 2)), lambda r: np.round(4 * expit(v + r))),
        "slow nonlinear": lambda: (np.abs(u) + 0.7 * e, lambda r: v**2 / 2 + 0.7 * r),
        "shared step": lambda: (np.sign(u) + 0.5 * e, lambda r: np.sign(u) + v / 2 + 0.5 * r),
        "shared oscillation": lambda: (np.sin(5 * u) + 0.5 * e, lambda r: np.sin(5 * u) + 0.5 * r),
        "shared maximum": lambda: (largest + 0.3 * e, lambda r: largest**2 / 2 + 0.3 * r),
        "heavy-tailed index": lambda: (np.abs(u) + 0.3 * e, lambda r: np.tanh(2 * u) + u + 0.3 * r),
    }[name]()
    return x.astype(float), z, noise, to_y


DEVELOPMENT_FAMILIES = (
    "linear",
    "nonlinear",
    "heteroscedastic",
    "non-additive",
    "heavy-tailed",
    "discrete",
    "autocorrelated",
)
HELD_OUT_FAMILIES = (
    "additive",
    "radial scale",
    "uniform product",
    "Cauchy noise",
    "skewed",
    "counts",
    "slow nonlinear",
)
#: x and y share a function of z that a smooth basis approximates poorly.
ROUGH_FAMILIES = ("shared step", "shared oscillation", "shared maximum", "heavy-tailed index")


def draw_sample(name, seed, n_samples, n_dims, link="mean", strength=0.0):
    """Return x, y and z. With `strength` 0, x and y are independent given z."""
    rng = np.random.default_rng([seed, n_dims, *name.encode()])
    x, z, noise, to_y = draw_family(name, rng, n_samples, n_dims)
    low, median, high = np.quantile(x, [0.16, 0.5, 0.84])
    driver = np.clip((x - median) / ((high - low) / 2), -3, 3)
    if link == "scale":
        noise = noise * np.exp(strength * np.tanh(driver))
    else:
        noise = noise + strength * (driver if link == "mean" else np.cos(2 * driver))
    return x, to_y(noise).astype(float), z
