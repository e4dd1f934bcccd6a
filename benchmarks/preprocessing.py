"""The width and the cost of the bracket behind SNV and MSC, and the cost of training there."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.io import loadmat
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import overparam as op
from benchmarks.harness import DATA, Row, best_time, overhead, peak_memory, speedup

_STEPS = ("snv", "savgol:15:2:1,snv", "msc")


def _data_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray, dict[str, op.Threat]]]:
    if (DATA / "gasoline.csv").exists():
        table = op.read_table(DATA / "gasoline.csv", "octane")
        yield "gasoline", table.X, table.y, _threats(table.X)
    if (DATA / "corn_instruments.mat").exists():
        corn, parts = loadmat(DATA / "corn_instruments.mat"), ("cal", "trans", "test")
        X, other = (np.vstack([corn[f"X{part}{k}"] for part in parts]) for k in (1, 2))
        y = np.concatenate([corn[f"y{part}"].ravel() for part in parts])
        pairs = op.Threat.from_pairs(X[1:40:4], other[1:40:4])
        yield (
            "corn",
            X,
            y,
            _threats(X) | {"pairs": pairs, "pairs + 1%": pairs + op.Threat.relative(X)},
        )


def _threats(X: np.ndarray) -> dict[str, op.Threat]:
    drift = op.Threat.drift(X.shape[1], "smooth", radius=0.04)
    return {
        "1%": op.Threat.relative(X),
        "10%": op.Threat.relative(X, radius=0.1),
        "l2": op.Threat.relative(X, p=2, radius=1),
        "10 columns": op.Threat.relative(X, radius=0.5, max_features=10),
        "drift": drift,
        "drift + 1%": drift + op.Threat.relative(X),
    }


def bench_width() -> Iterator[Row]:
    """PLS with 8 components, on every fourth row held out."""
    for name, X, y, threats in _data_sets():
        test = np.arange(len(y)) % 4 == 0
        for steps in _STEPS:
            model = make_pipeline(op.SpectralSteps(steps), PLSRegression(8, scale=False))
            model.fit(X[~test], y[~test])
            widths, times = {}, []
            for label, threat in threats.items():
                run = partial(op.audit, model, X[test], y[test], threat)
                result = run()
                widths[label] = np.sqrt(result.adversarial_risk_upper / result.adversarial_risk) - 1
                times.append(best_time(run, 0.1))
            widest = max(widths, key=widths.__getitem__)
            measured = (
                f"{widths['1%']:.3%} at 1%; at most {widths[widest]:.3%} "
                f"({widest if widths[widest] else 'all exact'}); "
                f"{1000 * min(times):.0f} to {1000 * max(times):.0f} ms"
            )
            work = f"Bound above the attained RMSE, {name}, {steps}, {len(threats)} threats"
            yield Row(work, measured, "at most 10%", widths[widest] <= 0.1)


def bench_time() -> Iterator[Row]:
    for name, X, y, threats in _data_sets():
        model = make_pipeline(op.SpectralSteps("snv"), PLSRegression(8, scale=False)).fit(X, y)
        rows = X[:12], y[:12], threats["1%"]
        ours = best_time(partial(op.audit, model, *rows), 0.3)
        searched = best_time(partial(op.audit, partial(model.predict), *rows), 0.3)
        yield speedup(f"SNV bracket against a search without proof, {name}", ours, searched, 5)
        plain = op.AdversarialRegressorCV(threats["1%"])
        reference = best_time(partial(plain.fit, X, y), 0.3)
        for steps, limit in [("snv", 3), ("savgol:15:2:1", 15)]:
            ours = best_time(partial(op.Preprocessed(steps, plain).fit, X, y), 0.3)
            yield overhead(f"Training behind {steps}, {name}", ours, reference, limit)


def bench_wide() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 20_000)).cumsum(axis=1)
    y, threat = rng.standard_normal(100), op.Threat.relative(X)
    model = make_pipeline(op.SpectralSteps("detrend:2,savgol:15:2:0,snv"), Ridge())
    fit = best_time(partial(model.fit, X, y))
    ours = best_time(partial(op.audit, model, X[:20], y[:20], threat))
    yield overhead("Bracket of 20 rows of 20,000 columns, against the fit to 100", ours, fit, 10)
    code = (
        "import numpy as np, overparam as op\n"
        "X = np.random.default_rng(0).standard_normal((100, 20_000)).cumsum(axis=1)\n"
        "threat = op.Threat.relative(X)\n"
        "inner = op.AdversarialRegressorCV(threat, radii=5, cv=2)\n"
        "model = op.Preprocessed('detrend:2,savgol:15:2:0,snv', inner).fit(X, X[:, 500])\n"
        "op.audit(model, X[:20], X[:20, 500], threat)"
    )
    share = peak_memory(code) / (8 * 20_000**2)
    measured = f"{share:.2f} of one square matrix ({share * 3.2:.2f} GB)"
    yield Row("Memory to train and audit on 100 x 20,000", measured, "at most 0.25", share <= 0.25)
