"""Whether a saved model's intervals and flags keep their promises, and how fast it predicts."""

import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.pipeline import make_pipeline

import overparam as op
from benchmarks.harness import DATA, Row, best_time, overhead
from overparam.cli import main
from overparam.estimators import TunedClassifier, TunedRegressor
from overparam.losses import class_scores
from overparam.saved import Candidates, build_model

NEW_ROWS = 500
LEAST_COVERAGE = 0.93
MOST_FALSE_ALARMS = 0.03


# Each function returns n rows of m features. Rows 3k to 3k + 2 of `grouped` are one subject.
def gaussian(rng, n, m):
    return rng.normal(size=(n, m))


def heavy_tailed(rng, n, m):
    return rng.standard_t(3, size=(n, m))


def skewed(rng, n, m):
    return rng.lognormal(size=(n, m))


def grouped(rng, n, m):
    return rng.normal(size=(n, m))[np.arange(n) // 3] + 0.2 * rng.normal(size=(n, m))


def markers(rng, n, m):
    return rng.binomial(2, np.linspace(0.005, 0.5, m), size=(n, m)).astype(float)


def spectra(rng, n, m):
    peaks = np.exp(-(((np.linspace(0, 1, m) - np.linspace(0, 1, 8)[:, None]) / 0.1) ** 2))
    return (5 + rng.normal(size=(n, 8))) @ peaks + 0.01 * rng.normal(size=(n, m))


def redundant(rng, n, m):
    return rng.normal(size=(n, 29)) @ rng.normal(size=(29, m)) / np.sqrt(29)


def trained(X, y, threat, names, groups=None, cv=None):
    """Return the saved model of some tuned linear models, as `overparam audit` makes it."""
    tuned = TunedRegressor if y.dtype == float else TunedClassifier
    frame = pd.DataFrame(X).add_prefix("x")
    with tempfile.TemporaryDirectory() as folder:
        frame.assign(y=y).to_csv(path := Path(folder) / "table.csv", index=False)
        table = op.read_table(path, "y", keep=list(frame), time=False)
    models = {n: make_pipeline(tuned(n, threat, 3, table.deviations)) for n in names}
    cv = cv or op.Folds(5, order="shuffled")
    comparison = op.compare(models, X, y, threat, cv, groups=groups, n_jobs=1)
    fits = {name: model.fit(X, y) for name, model in models.items()}
    return build_model(table, [Candidates("y", "a threat", comparison, fits)]).model, fits


def coverage(draw, n, m, names, draws, *, radius=0.05, noise=0.5, cv=None):
    """Return each model's mean coverage: on clean rows, and under the worst attack on each row."""
    found = []
    for seed in range(draws):
        rng = np.random.default_rng([seed, n, m])
        X = draw(rng, n + NEW_ROWS, m)
        y = X @ rng.normal(size=m) / np.sqrt(m) + noise * draw(rng, len(X), 1)[:, 0]
        threat = op.Threat.relative(X[:n], radius=radius)
        groups = np.arange(n) // 3 if draw is grouped else None
        model, fits = trained(X[:n], y[:n], threat, names, groups, cv)
        X, y = X[n:], y[n:]
        for name, fit in fits.items():
            step = np.sign(fit.predict(X) - y)[:, None] * threat.attack(fit[-1].coef_)
            ends = model.predict_interval(np.r_[X, X + step], model=name)
            lower, upper = (end.reshape(2, -1) for end in ends)
            found.append(((lower <= y) & (y <= upper)).mean(axis=1))
    return dict(zip(names, np.reshape(found, (draws, -1, 2)).mean(axis=0), strict=True))


def bench_coverage() -> Iterator[Row]:
    both, interpolator = ("ridge", "min-norm"), ("min-norm",)
    cases = {
        "20 x 3": (gaussian, 20, 3, both, 60),
        "2,000 x 10": (gaussian, 2000, 10, both, 6),
        "40 x 400": (gaussian, 40, 400, both, 40),
        "spectra, 60 x 200": (spectra, 60, 200, ("pls", "min-norm"), 40),
        "Student's t(3), 50 x 10": (heavy_tailed, 50, 10, both, 40),
        "20 subjects of 3 rows, 60 x 20": (grouped, 60, 20, both, 40),
        "at the interpolation threshold, 50 x 49": (gaussian, 50, 49, interpolator, 100),
        "at it with 29 distinct factors, 30 x 200": (redundant, 30, 200, interpolator, 60),
        "near it, 50 x 44": (gaussian, 50, 44, interpolator, 100),
    }
    for name, case in cases.items():
        clean, attacked = np.min(list(coverage(*case).values()), axis=0)
        yield Row(
            f"Coverage of 95% intervals, lowest of {' and '.join(case[3])}: {name}",
            f"{clean:.1%} clean, {attacked:.1%} under the worst attack ({case[4]} tables)",
            f"at least {LEAST_COVERAGE:.0%}",
            min(clean, attacked) >= LEAST_COVERAGE,
        )


def set_coverage(n, m, n_classes, names, draws, *, distance=2.0, radius=0.05):
    """Return each model's mean coverage, clean and attacked, and the mean size of its sets."""
    found = []
    for seed in range(draws):
        rng = np.random.default_rng([seed, n, m])
        shares = np.arange(2, n_classes + 2) / np.arange(2, n_classes + 2).sum()
        codes = rng.choice(n_classes, n + NEW_ROWS, p=shares)
        X = gaussian(rng, len(codes), m) + distance * gaussian(rng, n_classes, m)[codes] / m**0.5
        threat = op.Threat.relative(X[:n], radius=radius)
        model, fits = trained(X[:n], np.array(list("abcdef"))[codes[:n]], threat, names)
        X, codes = X[n:], codes[n:]
        for name, fit in fits.items():
            coef = class_scores(fit[-1].coef_.T).T
            # An attack in favour of each class; the row counts only if it withstands them all.
            rows = [X, *(X + threat.attack(rival - coef[codes]) for rival in coef)]
            sets = model.predict_set(np.vstack(rows), model=name).reshape(len(rows), len(X), -1)
            inside = sets[:, np.arange(len(X)), codes]
            found.append([inside[0].mean(), inside.all(axis=0).mean(), sets[0].sum(axis=1).mean()])
    return dict(zip(names, np.reshape(found, (draws, -1, 3)).mean(axis=0), strict=True))


def bench_sets() -> Iterator[Row]:
    names = ("majority", "max-margin", "ridge")
    for n, m, n_classes in ((40, 200, 2), (60, 25, 2), (200, 5, 3)):
        found = set_coverage(n, m, n_classes, names, draws := 15)
        clean, attacked, _ = np.min(list(found.values()), axis=0)
        yield Row(
            f"Coverage of 95% sets, lowest of {', '.join(names)}: {n} x {m}, {n_classes} classes",
            f"{clean:.1%} clean, {attacked:.1%} under the worst attack ({draws} tables)",
            f"at least {LEAST_COVERAGE:.0%}",
            min(clean, attacked) >= LEAST_COVERAGE,
        )


def faults(X, spread):
    """Return the rows as they would be with each of some faults."""
    spike, unit = X.copy(), X.copy()
    spike[:, -1] += 20 * spread[-1]
    unit[:, -1] = 1000 * (unit[:, -1] + spread[-1])
    return [spike, unit, X + 8 * spread]


def alarms(draw, n, m, draws):
    """Return the shares flagged of clean rows, of attacked rows, and of rows with each fault."""
    found = []
    for seed in range(draws):
        rng = np.random.default_rng([seed, n, m])
        X, new = np.split(draw(rng, n + NEW_ROWS, m), [n])
        threat = op.Threat.relative(X, radius=0.05)
        groups = np.arange(n) // 3 if draw is grouped else None
        model, _ = trained(X, rng.normal(size=n), threat, ["mean"], groups)
        rows = [new, new + threat.attack(rng.normal(size=new.shape)), *faults(new, X.std(axis=0))]
        found.append(model.predict_table(np.vstack(rows)).table["unusual"])
    return np.reshape(found, (draws, -1, NEW_ROWS)).mean(axis=(0, 2))


def bench_unusual() -> Iterator[Row]:
    shapes = [(30, 3, 20), (60, 300, 10), (2000, 10, 3)]
    for draw in (gaussian, spectra, grouped, markers, heavy_tailed, skewed):
        shares = np.array([alarms(draw, *shape) for shape in shapes])
        false = shares[:, :2].max(axis=1)
        yield Row(
            f"Ordinary rows flagged, clean or attacked: {draw.__name__.replace('_', '-')}; "
            + ", ".join(f"{n:,} x {m}" for n, m, _ in shapes),
            ", ".join(f"{share:.1%}" for share in false)
            + "; spikes, wrong units and far rows found: "
            + ", ".join(f"{share:.0%}" for share in shares[:, 2:].mean(axis=0)),
            f"at most {MOST_FALSE_ALARMS:.0%}",
            false.max() <= MOST_FALSE_ALARMS,
        )


def bench_unusual_in_public_data() -> Iterator[Row]:
    targets = {
        "gasoline.csv": "octane",
        "peach_spectra_brix.csv": "Brix",
        "triazines.arff": "activity",
    }
    for file in filter(lambda file: (DATA / file).exists(), targets):
        table, found = op.read_table(DATA / file, targets[file]), []
        for train, test in RepeatedKFold(n_splits=4, n_repeats=4, random_state=0).split(table.X):
            X = table.X[train]
            model, _ = trained(X, table.y[train], op.Threat.relative(X), ["mean"])
            found += model.predict_table(table.X[test]).table["unusual"].tolist()
        yield Row(
            f"Held-out rows flagged: {file}, 4 folds, 4 repeats",
            f"{np.mean(found):.1%}",
            f"at most {MOST_FALSE_ALARMS:.0%}",
            np.mean(found) <= MOST_FALSE_ALARMS,
        )


def _run(*arguments):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), suppress(SystemExit):
        main([str(argument) for argument in arguments])


def bench_second_instrument() -> Iterator[Row]:
    if not (DATA / "corn_instruments.mat").exists():
        return
    corn, parts = loadmat(DATA / "corn_instruments.mat"), ("cal", "trans", "test")
    y = np.concatenate([corn[f"y{part}"].ravel() for part in parts])
    names = pd.Index([f"s{k}" for k in range(len(y))], name="sample")
    spectra = [
        pd.DataFrame(np.vstack([corn[f"X{part}{k}"] for part in parts]), names).add_prefix("x")
        for k in (1, 2, 3)
    ]
    folds, found = list(KFold(4, shuffle=True, random_state=1).split(y)), []
    models = ("pls", "ridge", "ordinary-pls")
    for number, (first, second) in enumerate(permutations(spectra, 2)):
        train, test = folds[number % len(folds)]
        with tempfile.TemporaryDirectory() as name:
            data, pairs, out = (Path(name) / file for file in ("a.csv", "b.csv", "audit"))
            first.assign(y=y).iloc[train].to_csv(data)
            second.iloc[train[:10]].to_csv(pairs)
            options = ["--target=y", "--repeats=1", "--jobs=1", *(f"--model={m}" for m in models)]
            _run("audit", data, "--remeasured", pairs, "--out", out, *options)
            model = op.load(out / "model.json")

        for each in (None, "ordinary-pls"):
            rows = model.predict_table(second.iloc[test], model=each).table
            inside = (rows["lower"] <= y[test]) & (y[test] <= rows["upper"])
            found.append([inside.mean(), rows["unusual"].mean()])
    (inside, flagged), (ordinary, _) = np.reshape(found, (-1, 2, 2)).mean(axis=0)
    yield Row(
        "Coverage on corn's second instrument, 10 pairs (6 pairs of instruments, 20 samples each)",
        f"{inside:.1%} recommended, {ordinary:.1%} ordinary PLS; {flagged:.1%} flagged as unusual",
        f"at least {LEAST_COVERAGE:.0%}",
        min(inside, ordinary) >= LEAST_COVERAGE,
    )


def bench_speed() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    X = gaussian(rng, 1_000_000, 10).round(4)
    model, _ = trained(X[:200], X[:200].sum(axis=1), op.Threat(), ["ridge"])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.json").write_text(model.to_json())

        def python(code):
            subprocess.run(
                [sys.executable, "-c", code], check=True, capture_output=True, cwd=folder
            )

        for n in (1, len(X)):
            pd.DataFrame(X[:n]).add_prefix("x").to_csv(Path(folder, "new.csv"), index=False)
            ours = "from overparam.cli import main; main(['predict', '.', 'new.csv'])"
            bare = (
                "import pandas as pd; y = pd.read_csv('new.csv').sum(axis=1) / 3\n"
                "print(pd.DataFrame({'y': y, 'low': y - 1, 'high': y + 1, 'flag': y > 0}).to_csv())"
            )
            times = (best_time(partial(python, code)) for code in (ours, bare))
            yield overhead(f"`predict` on {n:,} x 10 against a bare script of pandas", *times, 2)
