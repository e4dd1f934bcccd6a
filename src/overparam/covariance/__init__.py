"""Covariance matrices as operators that keep their structure."""

from overparam.covariance._matrices import NestedRoot, as_covariance
from overparam.covariance._operators import (
    Covariance,
    Diagonal,
    Exchangeable,
    RandomRotation,
    Rotated,
    Spiked,
    pad,
)

__all__ = [
    "Covariance",
    "Diagonal",
    "Exchangeable",
    "NestedRoot",
    "RandomRotation",
    "Rotated",
    "Spiked",
    "as_covariance",
    "pad",
]
