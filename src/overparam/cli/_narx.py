"""``overparam narx``: a dynamical system's one-step and free-run error against model size."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from overparam.cli._console import note, progress_bar, say, say_json
from overparam.cli._folder import results_folder, resumable
from overparam.cli._narx_options import DisturbanceOptions, NARXOptions
from overparam.cli._run_options import RunOptions
from overparam.cli._table_options import SignalOptions

if TYPE_CHECKING:
    from overparam._typing import DataFrame
    from overparam.dynamics import NARXCurve

_CURVE, _SIMULATION = "narx", "simulation"
_MOST_PANELS = 12


def narx(
    data: SignalOptions, options: NARXOptions, disturbance: DisturbanceOptions, run: RunOptions
) -> None:
    """Draw a dynamical system's one-step and free-run error as a NARX model grows."""
    with results_folder(run, "narx") as folder:
        _narx(data, options, disturbance, run, folder)


def _narx(
    data: SignalOptions,
    options: NARXOptions,
    disturbance: DisturbanceOptions,
    run: RunOptions,
    folder: Path | None,
) -> None:
    from overparam.dynamics import narx_sweep

    _check_folder(folder)
    records, test = data.load()
    rows = options.split(test)
    threats = disturbance.threats(records, rows)
    arguments: dict[str, Any] = rows | options.arguments() | {"threats": list(threats.values())}
    with resumable(folder), run.cluster(), progress_bar("Sweeping") as progress:
        arguments |= {"seed": run.seed, "n_jobs": run.jobs, "progress": progress}
        curve = narx_sweep(records.u, records.y, checkpoint=folder, **arguments)
    threshold = curve.settings["threshold"]
    if options.sizes is None and curve.settings["sizes"][-1] < threshold:
        note(
            f"The default sizes end below the interpolation threshold ({threshold:,}), which is "
            "slow to reach with this many samples. To pass it, use --sizes or --last-row."
        )
    title = f"{data.file.name}: {options.model_name()}"
    names = dict(zip(curve.baseline["threat"], threats, strict=False))
    scored = [list(outputs) for outputs in (test or records).y]
    places = [] if folder is None else [_write_files(curve, folder, title, names, scored)]
    if run.json:
        say_json(_as_json(curve))
    else:
        say("\n\n".join([_in_words(curve, title, names), *places]))


def _check_folder(folder: Path | None) -> None:
    """Refuse, before any work is done, a folder in which the results would replace others."""
    from overparam.dynamics._storage import stored_record
    from overparam.plots import FIGURE_FORMATS
    from overparam.store import Checkpoint

    if folder is None:
        return
    remedy = "give another folder with --out"
    figures = [f"{stem}.{suffix}" for stem in (_CURVE, _SIMULATION) for suffix in FIGURE_FORMATS]
    if stored_record(folder, figures, remedy) is not None and not Checkpoint.exists(folder):
        raise ValueError(f"{folder} holds another run; {remedy}.")


def _write_files(
    curve: "NARXCurve", folder: Path, title: str, names: dict[str, str], scored: list[list[str]]
) -> str:
    """Save the tables and figures. ``scored`` has the output columns of each test record."""
    from overparam.plots import figure_of, literal, new_axes, save_figure

    curve.save(folder)
    ax = curve.plot(threat_names=names)[0]
    figure_of(ax).suptitle(literal(title), wrap=True)
    errors = save_figure(ax, folder / _CURVE)[0]

    panels = [
        (record, output, column)
        for record, columns in enumerate(scored)
        for output, column in enumerate(columns)
    ][:_MOST_PANELS]
    axes = new_axes(len(panels), size=(9.0, 0.8 + 2.5 * len(panels)))
    for ax, (record, output, column) in zip(axes, panels, strict=True):
        curve.plot_simulation(ax, record=record, output=output)
        ax.legend(
            frameon=False, fontsize="small", ncols=4, loc="lower right", bbox_to_anchor=(1, 1)
        )
        ax.set_title(f"Test record {record + 1}", loc="left", fontsize="medium")
        ax.set_ylabel(literal(column))
    figure_of(ax).suptitle(literal(f"{title}, in free run"), wrap=True)
    simulation = save_figure(ax, folder / _SIMULATION)[0]
    return (
        f"Figures: {errors} and {simulation} (also .svg and .pdf)\n"
        f"Tables:  {folder / 'narx.csv'}, baseline.csv and simulation.csv"
    )


def _in_words(curve: "NARXCurve", title: str, names: dict[str, str]) -> str:
    summary, settings = curve.summary(()), curve.settings
    sizes = summary.drop_duplicates("n_features").set_index("n_features")
    landmarks = {
        "Best free run": curve.best_size,
        "Best one step": sizes["risk"].idxmin(),
        "Worst one step": sizes["risk"].idxmax(),
        "Largest": sizes.index[-1],
    }
    rows = [["Test RMSE", "Features", "One step", "Free run"]]
    rows += _rows("Linear ARX", "", curve.baseline, names)
    for name, size in landmarks.items():
        rows += _rows(name, f"{size:,}", summary[summary["n_features"] == size], names)
    width = max(len(row[0]) for row in rows)
    repeats = settings["repeats"]
    lines = [
        f"{title}; {'one repeat' if repeats == 1 else f'medians of {repeats:,} repeats'}.",
        f"{settings['n_samples']:,} training rows; "
        f"the interpolation threshold is at {settings['threshold']:,} features.",
        "",
        *(f"{name:<{width}}" + "".join(f"{cell:>12}" for cell in cells) for name, *cells in rows),
        "",
        "The best sizes are picked on the test records, so their errors are a little optimistic.",
    ]
    if curve.baseline["free_run_risk"].iloc[0] < sizes["free_run_risk"].min():
        lines.append(
            "The linear model simulates best; try other lags, --gamma or a larger --alpha."
        )
    if names:
        lines.append(
            "An attack disturbs the input signal; the worst case is at least what it found."
        )
    if diverged := int(sizes["diverged"].sum()):
        lines.append(f"{diverged:,} of {len(sizes) * repeats:,} models diverged in free run.")
    return "\n".join(lines)


def _rows(name: str, size: str, table: "DataFrame", names: dict[str, str]) -> list[list[str]]:
    """Return a model's clean errors, then a row for each threat."""
    by_threat = table.set_index("threat")
    rows = [[name, size, *map(_rmse, by_threat[["risk", "free_run_risk"]].iloc[0])]]
    for label, words in names.items():
        risks = by_threat.loc[label, ["adversarial_risk", "free_run_adversarial_risk"]]
        rows.append([f"  attacked, {words}", "", *map(_rmse, risks)])
    return rows


def _rmse(risk: float) -> str:
    return "diverged" if risk == math.inf else f"{math.sqrt(risk):#.4g}".rstrip(".")


def _as_json(curve: "NARXCurve") -> dict[str, Any]:
    """Return the medians and quartiles. A diverged risk is null, beside its count or flag."""
    shown = ("inputs", "outputs", "y_lags", "u_lags", "n_samples", "threshold", "repeats")
    tables = {"baseline": curve.baseline, "summary": curve.summary()}
    return {
        **{name: curve.settings[name] for name in shown},
        "best_size": curve.best_size,
        # Strict JSON has no infinity, and null would not say which norm it is.
        **{
            name: table.assign(p=table["p"].map("{:g}".format)).to_dict("records")
            for name, table in tables.items()
        },
    }
