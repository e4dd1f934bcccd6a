"""Repeatable fits of a user's estimator."""

from sklearn.base import clone

from overparam._typing import Estimator


def seeded_clone(estimator: Estimator, seed: int) -> Estimator:
    """Return an unfitted copy in which every ``random_state`` that was None is ``seed``."""
    model = clone(estimator)
    settings = model.get_params()
    unseeded = [key for key in settings if key.endswith("random_state") and settings[key] is None]
    return model.set_params(**dict.fromkeys(unseeded, seed))
