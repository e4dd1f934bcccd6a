"""Draw the figures of docs/theory.md, and print its table: ``python docs/figures/theory.py``."""

from pathlib import Path

import numpy as np

import overparam as op
from overparam.plots import (
    BLACK,
    BLUE,
    GREY,
    MARKERS,
    PALETTE,
    VERMILION,
    figure_files,
    new_axes,
    plain_log_ticks,
)

HERE = Path(__file__).parent


def save_png(ax, stem):
    (HERE / f"{stem}.png").write_bytes(figure_files(ax, stem)[f"{stem}.png"])


def draw_tightness():
    threat, n = op.Threat(np.inf, 0.05), 300
    fine = np.unique(np.r_[np.geomspace(30, 3000, 200).round(), n - 1, n, n + 1])
    coarse = [30, 60, 120, 200, 450, 750, 1500, 3000]
    axes = new_axes(1, 2, size=(9.0, 4.0), sharey=True)
    titles = {"axes": "Eigenvectors on the axes", "random": "The same spectrum, rotated"}
    for ax, (basis, title) in zip(axes, titles.items(), strict=True):
        source = op.PowerLaw(basis=basis, signal=2, noise=0.03)
        forecast = op.theory.predict(source, n, fine, threat)
        curve = op.sweep(source, n_samples=n, n_features=coarse, threats=[threat])
        medians = curve.table.groupby("n_features")[["risk", "adversarial_risk"]].median()
        band = {"color": VERMILION, "alpha": 0.15, "linewidth": 0}
        ax.fill_between(fine, forecast.lower, forecast.upper, label="Band from the ℓ2 norm", **band)
        ax.loglog(fine, forecast.adversarial_risk, color=VERMILION, label="Adversarial risk")
        ax.loglog(fine, forecast.risk, color=BLUE, label="Risk")
        ax.plot(medians, "o", color=BLACK, markersize=3.5, label=["Simulated medians", None])
        ax.axvline(n, color=GREY, linestyle=":")
        tightness = op.theory.predict(source, n, 1500, threat).tightness
        ax.set(title=f"{title}\ntightness {tightness:.2f} at 1,500 features", xlabel="Features")
        plain_log_ticks(ax)
    axes[0].set_ylabel("Mean squared error")
    entries = axes[0].get_legend_handles_labels()
    axes[0].figure.legend(*entries, frameon=False, loc="outside lower center", ncols=4)
    save_png(axes[0], "tightness")


def draw_accuracy():
    source, threat = op.Isotropic(signal=2, coef="constant"), op.Threat(np.inf, 0.05)
    ratios = np.array([0.2, 0.5, 0.7, 0.8, 0.9, 0.96, 1.04, 1.1, 1.2, 1.5, 2, 3])
    [ax] = new_axes(size=(6.5, 3.8))
    print("| n |", *(f"{ratio:g} |" for ratio in ratios))
    runs = {100: 8000, 300: 3000, 1000: 400}
    for (n, repeats), color, marker in zip(runs.items(), PALETTE, MARKERS, strict=False):
        sizes = np.rint(n * ratios).astype(int)
        curve = op.sweep(source, n_samples=n, n_features=sizes, threats=[threat], repeats=repeats)
        groups = curve.table.groupby("n_features").adversarial_risk
        shares = op.theory.predict(source, n, sizes, threat).adversarial_risk / groups.mean()
        errors, noise = 100 * (shares - 1), 200 * shares * groups.sem() / groups.mean()
        for side, label in ((ratios < 1, f"n = {n:,}"), (ratios > 1, None)):
            ax.errorbar(
                ratios[side], errors[side], noise[side], color=color, marker=marker, label=label
            )
        print(f"| {n:,} |", *(f"{error:+.1f} |" for error in errors))
    ax.axvline(1, color=GREY, linestyle=":")
    ax.set(xscale="log", xlabel="Features / samples", ylabel="Forecast against simulated mean (%)")
    plain_log_ticks(ax)
    ax.legend(frameon=False)
    save_png(ax, "theory-accuracy")


if __name__ == "__main__":
    draw_tightness()
    draw_accuracy()
