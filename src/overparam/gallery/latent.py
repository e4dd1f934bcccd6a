"""Interpolating noise is harmless if the spectrum has a few strong directions and a flat tail."""

from functools import partial
from typing import Any

import pandas as pd

import overparam as op
from overparam.gallery import GalleryResult, drawing
from overparam.gallery.ratios import grid, tabulate

NOISE = 0.5


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Sweep the latent model and a steep power law, and measure their effective ranks."""
    sources = {
        "latent": op.Latent(n_latent=20, signal=1, noise=NOISE),
        "power law": op.PowerLaw(exponent=3, signal=1, noise=NOISE),
    }
    parts, spectra = [], []
    for name, source in sources.items():
        rows = tabulate(op.sweep(source, **grid(200, full, **options)), ["risk"], features=name)
        by_size = [op.theory.benign_overfitting(source, 200, m) for m in rows["n_features"]]
        for column in ("bias", "variance", "r0_over_n", "k_star_over_n", "n_over_R"):
            rows[column] = [getattr(result, column) for result in by_size]
        parts.append(rows)
        spectra.append(by_size[-1])
    table = pd.concat(parts, ignore_index=True)

    (latent_below, latent_beyond), (power_below, power_beyond) = (
        (rows["risk"][rows["ratio"] < 1].min(), rows["risk"].iloc[-1]) for rows in parts
    )
    caption = (
        f"Minimum-norm fits to 200 samples, with noise of variance {NOISE**2}. With 20 latent "
        f"factors, the best risk below the threshold is {latent_below:.2f}, and at m = 100n it is "
        f"{latent_beyond:.2f}: the flat tail of the spectrum absorbs the noise. With eigenvalues "
        f"1/j³ the two figures are {power_below:.2f} and {power_beyond:.2f}: the tail, which "
        "starts after k* eigenvalues, starts too late and is too narrow. The tail's effective "
        "rank is R; overfitting is benign only if k*/n and n/R are both small."
    )
    return GalleryResult("latent", table, caption, partial(_draw, table, spectra))


def _draw(table: pd.DataFrame, spectra: list[op.theory.BenignOverfitting]) -> drawing.Panels:
    axes = drawing.new_axes(2, 2, size=(8.0, 6.6))
    panels = table.groupby("features", sort=False)
    for top, bottom, (_, rows), spectrum in zip(axes[:2], axes[2:], panels, spectra, strict=True):
        drawing.ratio_axis(top, table.assign(noise=NOISE**2), ["noise", "risk"])
        drawing.series(top, rows, "risk", drawing.PALETTE[0])
        best = rows["risk"][rows["ratio"] < 1].min()
        top.axhline(best, color=drawing.PALETTE[2], ls="-.", lw=1, label="Best below the threshold")
        top.axhline(NOISE**2, color=drawing.BLACK, ls=":", lw=1, label="Noise variance")
        top.set_ylabel("Risk (MSE)")
        spectrum.plot(bottom).legend(frameon=False, fontsize="small")
    titles = ["Benign: 20 latent factors", "Harmful: eigenvalues $j^{-3}$"]
    titles += [f"Spectrum at $m = 100n$: $n/R_{{k^*}}$ = {s.n_over_R:.2f}" for s in spectra]
    return drawing.finish(axes, titles, theory=True, columns=3, powers=axes[2:])
