"""One model's errors on the rows that it was not fitted to."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from overparam._typing import Array, Indices
from overparam.auditing._result import AuditResult

RISKS = ("risk", "adversarial_risk", "adversarial_risk_upper")


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """One model's absolute errors, of shape (test rows of every fold, n_targets)."""

    clean: Array
    worst: Array
    upper: Array
    methods: frozenset[str]

    @classmethod
    def of(cls, result: AuditResult, rows: Indices | slice = slice(None)) -> Self:
        """Return the errors of an audit, in the order of ``rows``."""
        errors = (result.error, result.worst_error, result.worst_error_upper)
        clean, worst, upper = (each.reshape(len(each), -1)[rows] for each in errors)
        return cls(clean, worst, upper, frozenset({result.method}))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Return the errors of several folds, one after another."""
        clean, worst, upper = np.concatenate([[p.clean, p.worst, p.upper] for p in parts], axis=1)
        return cls(clean, worst, upper, frozenset().union(*(part.methods for part in parts)))

    def to_dict(self) -> dict[str, Any]:
        """Return the errors as JSON values; `from_dict` reverses it."""
        errors = np.array([self.clean, self.worst, self.upper])
        return {"errors": errors.tolist(), "methods": sorted(self.methods)}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        """Rebuild the errors from `to_dict`."""
        clean, worst, upper = np.array(record["errors"])
        return cls(clean, worst, upper, frozenset(record["methods"]))

    @property
    def is_affine(self) -> bool:
        """Whether the worst errors grow in proportion to the radius."""
        return self.methods <= {"affine", "probed"}

    @property
    def evidence(self) -> str:
        """The weakest kind of evidence among the folds."""
        words = {"search": "at least", "bracket": "bracketed", "probed": "exact (probed)"}
        return next((word for method, word in words.items() if method in self.methods), "exact")

    def losses(self, risk: str) -> Array:
        """Return each test row's squared error in one of `RISKS`, averaged over targets."""
        errors = (self.clean, self.worst, self.upper)[RISKS.index(risk)]
        losses: Array = np.mean(errors**2, axis=1)
        return losses
