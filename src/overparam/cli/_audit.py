"""``overparam audit``: which linear model to ship for a table."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from overparam.cli._console import (
    SOME_FITS_FAILED,
    note,
    options_of,
    progress_bar,
    say,
    say_json,
    say_table,
)
from overparam.cli._run_options import RunOptions
from overparam.cli._table_options import TableOptions
from overparam.cli._threat_options import ThreatOptions

if TYPE_CHECKING:
    from overparam.report import Assessment, Finding


_option = options_of("Comparison")


class ModelName(StrEnum):
    """The models that an audit compares, simplest first."""

    MEAN = "mean"
    MIN_NORM = "min-norm"
    RIDGE = "ridge"
    LASSO = "lasso"
    PLS = "pls"
    ADVERSARIAL = "adversarial"


@dataclass(frozen=True)
class AuditOptions:
    model: Annotated[
        list[ModelName] | None,
        _option(f"{', '.join(ModelName)}. Repeatable. Default: all.", "NAME", case_sensitive=False),
    ] = None
    cv: Annotated[
        str | None,
        _option(
            "K folds, shuffled unless the rows depend on their neighbours in time; leave one row "
            "or group out; or train on earlier rows and test on later ones. Default: 5.",
            "K|loo|time",
        ),
    ] = None
    repeats: Annotated[
        int | None, _option("Shuffles of the K folds. Default: 3, or 1 above 500 rows.", "N", min=1)
    ] = None
    shuffle: Annotated[
        bool, _option("Shuffle even rows that depend on their neighbours.", flag="--shuffle")
    ] = False

    def __post_init__(self) -> None:
        if self.cv in ("loo", "time"):
            if self.repeats or self.shuffle:
                given = "--repeats" if self.repeats else "--shuffle"
                raise ValueError(f"--cv {self.cv} shuffles nothing; leave out {given}.")
        elif self.cv is not None and not (self.cv.isdecimal() and int(self.cv) >= 2):
            raise ValueError(f"--cv {self.cv} is not known; use a number from 2 up, loo or time.")

    def assessment(self, data: TableOptions, seed: int, folder: Path | None) -> "Assessment":
        """Read the files, and plan the comparison."""
        from overparam.report import Assessment
        from overparam.store import Checkpoint

        table = data.load()
        test = data.load_test(table)
        if test is not None and (self.repeats or self.cv not in (None, "time")):
            raise ValueError("--test gives the test rows; leave out --cv and --repeats.")
        # A folder keeps the folds that it was started with.
        started = (folder and Checkpoint.stored_settings(folder)) or {}
        return Assessment(
            table,
            test,
            [str(model) for model in ModelName if model in (self.model or ModelName)],
            cv=int(self.cv) if self.cv and self.cv.isdecimal() else self.cv,
            repeats=self.repeats,
            shuffle=self.shuffle or "shuffled" in str(started.get("Tuned")),
            standardize=data.scale,
            imputation=str(data.missing),
            seed=seed,
        )


def audit(
    data: TableOptions, options: AuditOptions, threat: ThreatOptions, run: RunOptions
) -> None:
    """Compare linear models on clean and worst-case error, and recommend one."""
    from overparam.report import Finding, claim_folder, write_report

    with run.folder("audit") as folder:
        assessment = options.assessment(threat.reading(data), run.seed, folder)
        table, findings = assessment.table, []
        checkpoint = None if folder is None else claim_folder(folder, assessment, threat.for_table)
        for each, words, _, _, unit in threat.stated(table):
            with run.cluster(), progress_bar("Comparing") as progress:
                comparison = assessment.compare(
                    each, n_jobs=run.jobs, checkpoint=checkpoint, progress=progress
                )
                fits = {} if folder is None else assessment.refit(comparison, n_jobs=run.jobs)
            findings.append(Finding(words, unit, comparison, fits, table))
        written = [] if folder is None else write_report(folder, findings, assessment)
    if run.json:
        first, *others = map(_as_json, findings)
        shape = {"n_samples": len(table.X), "n_features": table.X.shape[1]}
        more = {"other_threats": others} if others else {}
        say_json(shape | {"target": table.target_names[0]} | first | more)
    else:
        for finding in findings:
            _say_finding(finding)
    for path in written:
        (note if run.json else say)(f"Wrote {path}")
    if any(finding.comparison.failures for finding in findings):
        raise typer.Exit(SOME_FITS_FAILED)


def _as_json(finding: "Finding") -> dict[str, Any]:
    comparison = finding.comparison
    return {
        "threat": finding.words,
        "assessed": comparison.assessment,
        "recommended": comparison.recommended or str(ModelName.MEAN),
        "beats_mean": comparison.beats_baseline,
        "tied": comparison.tied,
        "verdict": comparison.verdict,
        "failed": comparison.failures,
        "models": comparison.table.reset_index(names="name").to_dict("records"),
    }


def _say_finding(finding: "Finding") -> None:
    comparison = finding.comparison
    say(f"\n{comparison.loss.label} of {finding.target}, assessed {comparison.assessment}.")
    say(f"The worst case is exact, with {finding.words}.")
    headings = ["Model", "Clean", "Worst\ncase", "Above the best\n(95% interval)", ""]
    say_table(headings, finding.lines, "<>>")
    say(f"{comparison.verdict}\n")
