"""A curve from theory alone."""

from collections.abc import Sequence
from typing import Any

from overparam.sources import Source
from overparam.sweeps._curve import Curve
from overparam.sweeps._engine import make_grid
from overparam.theory import curve_table
from overparam.threat import Threat

_SHARED_COLUMNS = [
    *("n_samples", "n_features", "repeat", "threat", "p", "radius", "train_risk", "risk"),
    *("adversarial_risk", "adversarial_risk_upper", "coef_norm", "max_shift", "rank", "error"),
]


def predicted_curve(
    source: Source, *, n_samples: Any, n_features: Any, threats: Sequence[Threat], alpha: float
) -> Curve:
    """Return what `sweep` would with no repeats: the theory, and a table without rows."""
    grid = make_grid(source, n_samples, n_features, fit_intercept=False)
    theory = curve_table(source, grid.sizes, threats, alpha)
    settings = {
        "source": source.describe(),
        "method": "theory",
        "alpha": alpha,
        "threats": [threat.to_dict() for threat in threats],
        "axis": grid.axis,
        "threshold": grid.threshold,
        "repeats": 0,
    }
    table = theory.iloc[:0].reindex(columns=_SHARED_COLUMNS).astype({"repeat": int, "error": str})
    return Curve(table, settings, theory)
