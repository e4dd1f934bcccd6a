"""``overparam audit``: which linear model to ship for a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from overparam.cli._audit_options import AuditOptions, Plan
from overparam.cli._console import note, progress_bar, say, say_json
from overparam.cli._folder import results_folder, resumable
from overparam.cli._run_options import RunOptions
from overparam.cli._table_options import TableOptions
from overparam.cli._threat_options import ThreatOptions

if TYPE_CHECKING:
    from overparam._typing import Array, Estimator, Indices
    from overparam.auditing import Comparison
    from overparam.report import Finding
    from overparam.store import Checkpoint
    from overparam.tables import Table

_SOME_FITS_FAILED = 1


def audit(
    data: TableOptions, options: AuditOptions, threat: ThreatOptions, run: RunOptions
) -> None:
    """Compare linear models on clean and worst-case error, and recommend one."""
    with results_folder(run, "audit") as folder, resumable(folder):
        _audit(data, options, threat, run, folder)


def _audit(
    data: TableOptions,
    options: AuditOptions,
    threat: ThreatOptions,
    run: RunOptions,
    folder: Path | None,
) -> None:

    from overparam.auditing import compare
    from overparam.report import Finding, write_report

    table = data.load()
    _check_target(table)
    test, divisors = data.load_test(table), data.scales(table)
    X, y, groups = _stacked(table, test, divisors, grouped=data.groups is not None)
    threats = threat.for_table(table, divisors)
    plan = options.plan(X, groups, len(X) - len(table.X), run.seed)
    settings = {
        "Models": ", ".join(options.names),
        **plan.words,
        "Scaling": "each column over its standard deviation" if data.scale else "none",
        "Seed": str(run.seed),
    }
    identity = (X, y, groups, divisors, table.feature_names, [each.to_dict() for each in threats])
    # More repeats may go on in the same folder, so their number is not among what is claimed.
    claim = settings | {"Assessed": "test file" if test else options.cv or "5"}
    checkpoint = None if folder is None else _claim(folder, len(threats), claim, identity)

    findings = []
    for each, words, (_, radius) in zip(
        threats, threat.descriptions(), threat.sizes(), strict=True
    ):
        models = options.models(each, plan.inner)
        with run.cluster(), progress_bar("Comparing") as progress:
            comparison = compare(
                models,
                X,
                y,
                each,
                plan.outer,
                groups=groups,
                n_jobs=run.jobs,
                checkpoint=checkpoint,
                progress=progress,
            )
            ranked = {} if folder is None else {name: models[name] for name in comparison.errors}
            fits = _refit(ranked, X, y, groups, len(table.X), run.jobs)
        unit = "multiples of the given radii" if threat.radii else "%" * radius.relative
        findings.append(Finding(words, unit, comparison, fits, table, divisors))

    written = []
    if folder is not None:
        tables = [table] if test is None else [table, test]
        written = write_report(folder, findings, [each.description for each in tables], settings)
    if run.json:
        first, *others = (_as_json(each.words, each.comparison) for each in findings)
        shape = {"n_samples": len(table.X), "n_features": X.shape[1]}
        more = {"other_threats": others} if others else {}
        say_json(shape | {"target": table.target_names[0]} | first | more)
    else:
        for finding in findings:
            _say_finding(finding, plan)
    for path in written:
        (note if run.json else say)(f"Wrote {path}")
    if any(finding.comparison.failures for finding in findings):
        raise typer.Exit(_SOME_FITS_FAILED)


def _check_target(table: "Table") -> None:
    if len(table.target_names) > 1:
        raise ValueError(
            "An audit recommends a model for one target; give one --target, and --drop the others."
        )
    if table.y.min() == table.y.max():
        raise ValueError(
            f"{table.target_names[0]!r} has the same value in every row, so there is nothing "
            "to predict; name another --target."
        )


def _stacked(
    table: "Table", test: "Table | None", divisors: "Array", *, grouped: bool
) -> tuple["Array", "Array", "Indices | None"]:
    """Return the features as the models see them, targets and groups, with the test rows last."""
    import numpy as np

    from overparam.splits import label_duplicates

    groups = table.groups if grouped else None
    if test is None:
        return table.X / divisors, table.y, groups
    if groups is not None:
        groups = np.r_[groups, len(groups) + label_duplicates(test.X)]
    return np.r_[table.X, test.X] / divisors, np.r_[table.y, test.y], groups


def _claim(folder: Path, n_threats: int, settings: dict[str, str], identity: Any) -> "Checkpoint":
    """Take a folder for this run, unless that would replace the results of another."""
    import joblib

    from overparam.report import file_names
    from overparam.store import Checkpoint

    taken = [name for name in file_names(n_threats) if (folder / name).exists()]
    if taken and not Checkpoint.exists(folder):
        raise ValueError(f"{folder / taken[0]} exists already; give another folder with --out.")
    return Checkpoint(folder, settings | {"Digest of data and threats": joblib.hash(identity)})


def _refit(
    models: dict[str, "Estimator"],
    X: "Array",
    y: "Array",
    groups: "Indices | None",
    n_rows: int,
    n_jobs: int,
) -> dict[str, "Estimator"]:
    """Tune and fit each model on all of the training file."""
    from overparam.jobs import run_pieces

    shared = X[:n_rows], y[:n_rows], None if groups is None else groups[:n_rows]
    fits = run_pieces(_fit, shared, list(models.values()), n_jobs=n_jobs, prefer="processes")
    return dict(zip(models, fits, strict=True))


def _fit(shared: tuple[Any, Any, Any], model: "Estimator") -> "Estimator":
    from overparam.auditing import fitted_copy

    return fitted_copy(model, *shared)


def _as_json(words: str, comparison: "Comparison") -> dict[str, Any]:
    return {
        "threat": words,
        "recommended": comparison.best,
        "tied": comparison.tied,
        "verdict": comparison.verdict,
        "failed": comparison.failures,
        "models": comparison.table.reset_index(names="name").to_dict("records"),
    }


def _say_finding(finding: "Finding", plan: Plan) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    numbers = (Column(name, justify="right") for name in ("Clean", "Worst\ncase"))
    excess = Column("Above the best\n(95% interval)", no_wrap=True)
    grid = Table("Model", *numbers, excess, "", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for line in finding.lines:
        grid.add_row(line.name, line.clean, line.worst, line.excess, line.standing)
    say(f"\nRMSE of {finding.target}, assessed {plan.words['Assessed']}.")
    say(f"The worst case is exact, with {finding.words}.")
    Console(markup=False, highlight=False).print(grid)
    say(f"{finding.comparison.verdict}\n")
