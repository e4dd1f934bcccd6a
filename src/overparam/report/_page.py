"""Writing the page and the tables that go with it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from overparam._text import format_number
from overparam.report._chart import Chart
from overparam.report._finding import Finding
from overparam.store import atomic_path, write_csv
from overparam.tables import Description

_PAGE = "report.html"


def file_names(n_findings: int) -> list[str]:
    """Return the page's name, then those of each finding's coefficients and comparison."""
    suffixes = ["", *(f"-{number}" for number in range(2, n_findings + 1))]
    return [_PAGE, *(f"{kind}{end}.csv" for end in suffixes for kind in ("coefficients", "models"))]


def write_report(
    folder: Path,
    findings: Sequence[Finding],
    files: Sequence[Description],
    settings: Mapping[str, str],
) -> list[Path]:
    """Write the files of `file_names`, and return their paths."""
    import jinja2

    page, *tables = paths = [folder / name for name in file_names(len(findings))]
    frames = (
        frame
        for finding in findings
        for frame in (finding.coefficients, finding.comparison.table.reset_index())
    )
    for path, frame in zip(tables, frames, strict=True):
        with atomic_path(path) as temporary:
            write_csv(frame, temporary)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("overparam.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": format_number, "chart": Chart.of}
    text = templates.get_template("page.html").render(
        findings=findings,
        files=files,
        settings=settings,
        coefficient_files=[path.name for path in tables[::2]],
    )
    with atomic_path(page) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")
    return paths
