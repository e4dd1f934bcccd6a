"""Adversarial logistic regression and the largest margin, certified by their duality gaps."""

from overparam.solvers.logistic._problem import softplus
from overparam.solvers.logistic._training import LabelledSet, LogisticFit, probability_slope

__all__ = ["LabelledSet", "LogisticFit", "probability_slope", "softplus"]
