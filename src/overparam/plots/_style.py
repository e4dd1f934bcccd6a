"""What every figure shares: colours, axes, and saving."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The palette of Okabe and Ito, which stays distinct under the common forms of colour blindness.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, BLACK, GREY = "#E69F00", "#56B4E9", "#000000", "#6E6E6E"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK)
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
FIGURE_FORMATS = ("png", "svg", "pdf")


def new_axes(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (7.0, 4.2), **options: Any
) -> list["Axes"]:
    """Return the axes of a new figure, row by row. ``options`` go to ``pyplot.subplots``."""
    from matplotlib import pyplot

    _, grid = pyplot.subplots(
        rows, columns, figsize=size, layout="constrained", squeeze=False, **options
    )
    axes = list(grid.flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#E6E6E6", linewidth=0.6)
        ax.set_axisbelow(True)
    return axes


def literal(text: object) -> str:
    """Make a user's text appear as typed, and not as mathematics or a hidden legend entry."""
    shown = "".join(char if char.isprintable() else " " for char in str(text)).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def figure_of(ax: "Axes") -> "Figure":
    """Return the whole figure that holds ``ax``."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def figure_names(*stems: str) -> list[str]:
    """Return the names that `figure_files` gives to figures."""
    return [f"{stem}.{suffix}" for stem in stems for suffix in FIGURE_FORMATS]


def figure_files(ax: "Axes", stem: str) -> dict[str, bytes]:
    """Render the figure that holds ``ax`` as ``stem.png`` and so on, and close it."""
    from matplotlib import pyplot

    figure, files = figure_of(ax), {}
    try:
        # Journals reject the Type 3 fonts that PDF files get by default.
        with pyplot.rc_context({"pdf.fonttype": 42}):
            for suffix in FIGURE_FORMATS:
                figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=200)
                files[f"{stem}.{suffix}"] = buffer.getvalue()
                # Solving the layout is half the cost of drawing, and once is enough.
                figure.set_layout_engine("none")
    finally:
        pyplot.close(figure)
    return files


def save_figure(ax: "Axes", stem: Path, formats: Sequence[str] = FIGURE_FORMATS) -> list[Path]:
    """Write the figure that holds ``ax`` as ``stem.png`` and so on, and close it."""
    from matplotlib import pyplot

    figure = figure_of(ax)
    paths = [stem.with_name(f"{stem.name}.{suffix}") for suffix in formats]
    try:
        # Journals reject the Type 3 fonts that PDF files get by default.
        with pyplot.rc_context({"pdf.fonttype": 42}):
            for path in paths:
                figure.savefig(path, dpi=200)
                # Solving the layout is half the cost of drawing, and once is enough.
                figure.set_layout_engine("none")
    finally:
        pyplot.close(figure)
    return paths
