"""Dynamical systems: NARX models, their simulation, and their error under a disturbed input."""

from overparam.dynamics._chen import chen_system
from overparam.dynamics._curve import TABLES, NARXCurve, NARXFindings
from overparam.dynamics._narx import NARX, NARXAudit
from overparam.dynamics._split import RecordSplit, split_records
from overparam.dynamics._sweep import narx_sweep
from overparam.dynamics._system import DivergenceWarning

__all__ = [
    "NARX",
    "TABLES",
    "DivergenceWarning",
    "NARXAudit",
    "NARXCurve",
    "NARXFindings",
    "RecordSplit",
    "chen_system",
    "narx_sweep",
    "split_records",
]
