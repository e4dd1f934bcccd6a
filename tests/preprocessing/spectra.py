import numpy as np


def make_spectra(n_samples, n_features, seed=0):
    """Return mixtures of three bands under a random gain and offset, and one band's amount."""
    rng, axis = np.random.default_rng(seed), np.linspace(0, 1, n_features)
    bands = np.exp(-(((axis - np.array([[0.2], [0.55], [0.8]])) / 0.15) ** 2))
    amounts = rng.uniform(0.5, 1.5, (n_samples, 3))
    pure = amounts @ bands + 2 * axis**2 + rng.normal(0, 0.01, (n_samples, n_features))
    X = pure * rng.uniform(0.7, 1.3, (n_samples, 1)) + rng.normal(0, 0.2, (n_samples, 1))
    return X, amounts[:, 0] + rng.normal(0, 0.01, n_samples)
