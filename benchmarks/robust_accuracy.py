"""Adversarial training against the classical classifiers, on two public data sets."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

import overparam as op
from benchmarks.harness import DATA, Row
from overparam.estimators import TunedClassifier

FAMILIES = ("max-margin", "ridge", "lasso", "pls")
THREATS = ((np.inf, 0.01), (np.inf, 0.1), (np.inf, 0.4), (2, 1.0))


def data_sets():
    yield "Breast cancer", *load_breast_cancer(return_X_y=True)
    if (path := DATA / "all_aml_train.gct").exists():
        genes = pd.read_csv(path, sep="\t", skiprows=2, index_col=[0, 1]).T
        yield "Leukaemia", genes.to_numpy(float), genes.index.str[:3].to_numpy()


def bench_robust_accuracy() -> Iterator[Row]:
    for name, X, y in data_sets():
        for p, radius in THREATS:
            threat = op.Threat.relative(X, p, radius)
            models = {name: TunedClassifier(name, threat, scale=threat.scale) for name in FAMILIES}
            models["adversarial"] = op.AdversarialClassifierCV(threat)
            table = op.compare(models, X, y, threat, op.Folds(5, 3, "shuffled"), n_jobs=1).table
            rates = table[["error_rate", "adversarial_error_rate", "adversarial_risk_se"]]
            measured = "; ".join(
                f"{model} {clean:.1%}, {worst:.1%} ± {error:.1%}"
                for model, (clean, worst, error) in rates.iterrows()
            )
            work = f"{name}, error rate clean and under l{p:g} {radius:g} deviations"
            yield Row(work, measured, "none", True)
