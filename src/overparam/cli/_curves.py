"""Running a sweep for a command: the folder, the progress bar, the files and the summary."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from overparam.cli._console import note, progress_bar, say, say_json
from overparam.cli._folder import resumable
from overparam.cli._run_options import RunOptions

if TYPE_CHECKING:
    from overparam.cli._threat_options import Radius
    from overparam.sources import Source
    from overparam.sweeps import Curve

_FIGURE = "curve"
_SOME_FITS_FAILED = 1


@dataclass(frozen=True)
class Labels:
    """The words for a curve's figure and summary. The last two have an entry for each threat."""

    title: str
    target: str
    threats: Sequence[str]
    descriptions: Sequence[str]

    def attached_to(self, curve: "Curve") -> "Curve":
        labels = {
            "title": self.title,
            "target": self.target,
            "threats": dict(zip(curve.threats, self.threats, strict=True)),
            "descriptions": dict(zip(curve.threats, self.descriptions, strict=True)),
        }
        return replace(curve, settings=curve.settings | {"labels": labels})


def threat_name(p: float, radius: "Radius", *details: object) -> str:
    """Return a threat's entry in a legend."""
    size = f"ℓ{p:g} {radius}{' of s.d.' if radius.relative else ''}".replace("inf", "∞")
    return ", ".join(map(str, filter(None, (size, *details))))


def check_folder(folder: Path | None, *, resumable: bool) -> None:
    """Refuse, before any work is done, a folder in which the results would replace others."""
    from overparam.plots import figure_names
    from overparam.store import CURVE, ResultFolder

    if folder is not None:
        names = ["curve.csv", "theory.csv", *figure_names(_FIGURE)]
        ResultFolder(folder, CURVE).check(names, resumable=resumable)


def run_sweep(
    source: "Source", run: RunOptions, checkpoint: Path | None, **arguments: Any
) -> "Curve":
    """Sweep with a progress bar, and say how to resume if that is cut short."""
    from overparam.sweeps import sweep

    with (
        resumable(checkpoint),
        _each_warning_once(),
        run.cluster(),
        progress_bar("Sweeping") as progress,
    ):
        arguments |= {"seed": run.seed, "n_jobs": run.jobs, "progress": progress}
        return sweep(source, checkpoint=checkpoint, **arguments)


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Show the first warning from each line of code and count the rest, for every fit may warn."""
    show, counts = warnings.showwarning, Counter[tuple[Any, ...]]()

    def show_first(message: Warning | str, *origin: Any, **options: Any) -> None:
        counts[origin[:3]] += 1
        if counts[origin[:3]] == 1:
            show(message, *origin, **options)

    with warnings.catch_warnings():
        warnings.showwarning = show_first
        yield
    if hidden := counts.total() - len(counts):
        note(f"Warnings like those above, not shown: {hidden:,}")


def write_files(curve: "Curve", folder: Path) -> str:
    """Save a curve and its figure, and return a line that says where they are."""
    from overparam.plots import figure_files
    from overparam.store import ResultFolder

    curve.save(folder)
    figure = ResultFolder(folder, curve.format).attach(figure_files(curve.plot(), _FIGURE))[0]
    tables = f"{folder}{os.sep}{'curve' if len(curve.table) else 'theory'}.csv"
    return f"Figure: {figure} (also .svg and .pdf)\nTable:  {tables}"


def in_words(curve: "Curve") -> str:
    """Return a heading and the findings."""
    settings, repeats = curve.settings, curve.settings["repeats"]
    basis = {0: "", 1: "; one repeat"}.get(repeats, f"; medians of {repeats:,} repeats")
    return f"{settings['labels']['title']}{basis}.\n{curve.findings()}"


def as_json(curve: "Curve") -> dict[str, Any]:
    """Return the findings, and the medians and quartiles at each size."""
    fields = {
        **asdict(curve.findings()),
        "repeats": curve.settings["repeats"],
        "failed_fits": curve.failures.to_dict("records"),
        "summary": curve.summary().to_dict("records"),
        "theory": None if curve.theory is None else curve.theory.to_dict("records"),
    }
    del fields["loss"]
    # Strict JSON has no infinity, and null would not say which norm it is.
    for row in (*fields["summary"], *(fields["theory"] or ())):
        row["p"] = f"{row['p']:g}"
    return fields


def present(curve: "Curve", run: RunOptions, folder: Path | None) -> None:
    """Write the files and print the result. Exit with status 1 if a fit failed."""
    places = [] if folder is None else [write_files(curve, folder)]
    if run.json:
        say_json(as_json(curve))
    else:
        say("\n\n".join([in_words(curve), *places]))
    if len(failures := curve.failures):
        first = failures.iloc[0]
        note(
            f"{len(failures)} of {len(curve.table) // len(curve.threats)} fits failed and are left "
            f"out; the `error` column has each reason. The first, at {first.n_samples} samples "
            f"and {first.n_features} features: {first.error}"
        )
        raise typer.Exit(_SOME_FITS_FAILED)
