"""The report's folder: the page, the data files and the figures."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure

from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError, warn
from pitviper.evaluation.scoring import CURVES, LONG_TERM_CURVES, OFF_TARGET, Scored
from pitviper.evaluation.summary import SequenceResult, Summary
from pitviper.records import write_record
from pitviper.reports import plots, tables
from pitviper.tables import read_text

PAGE, DATA = "index.html", "scores.json"
FILES = PAGE, DATA, "scores.csv", "sequences.csv", "leads.csv", "overall.tex", "intervals.tex", "attributes.tex"
CREATOR = "pitviper"
WORST = 5
GROUPS_A_PAGE = 5


class WorstCase(NamedTuple):
    sequence: str
    outcome: SequenceResult
    picture: str | None


def check_folder(folder: Path) -> None:
    """Only an earlier report's files may be replaced."""
    taken = [folder / name for name in FILES if (folder / name).exists()]
    if taken and not (folder / DATA in taken and f'"{CREATOR}":' in read_text(folder / DATA)):
        raise InputError(f"{taken[0]} is not of an earlier report, and would be replaced: choose another --report")


def report_files(folder: Path) -> list[Path]:
    """The files that an earlier report may have left in a folder."""
    figures = [path for path in folder.glob("figures/*.pdf") if f"/Creator ({CREATOR})".encode() in path.read_bytes()]
    return [*(folder / name for name in FILES), *figures]


def write_report(folder: Path, summary: Summary, sequences: list[Sequence], scored: dict[str, Scored]) -> None:
    """Write the page, the data files and the figures into an empty folder."""
    overall = tables.overall_table(summary, tables.main_measures(summary))
    attributes = tables.attribute_table(summary)
    write_record(folder / DATA, summary)
    tables.write_csv(folder / "scores.csv", tables.score_rows(summary))
    tables.write_csv(folder / "sequences.csv", tables.sequence_rows(summary))
    tables.write_csv(folder / "leads.csv", tables.lead_rows(summary))
    for name, parts in (
        ("overall", [overall]),
        ("intervals", [overall]),
        ("attributes", attributes.split(GROUPS_A_PAGE)),
    ):
        latex = "\n".join(tables.as_latex(part, summary, name == "intervals") for part in parts)
        (folder / f"{name}.tex").write_text(latex, encoding="utf-8")

    with matplotlib.rc_context(plots.SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        pictures = _Pictures(folder / "figures", summary, sequences, scored)
        templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
        text = templates.get_template("page.html").render(
            summary=summary,
            overall=overall,
            long_term=tables.overall_table(summary, [*LONG_TERM_CURVES, "f_score"]),
            attributes=attributes,
            notes=tables.notes(summary),
            off_target=OFF_TARGET,
            plots=pictures.overall(),
            attribute_plots=pictures.by_attribute(),
            strips=pictures.strips(),
            worst={name: pictures.worst(name) for name in summary.trackers},
        )
    (folder / PAGE).write_text(text, encoding="utf-8")


class _Pictures:
    """Figures as data URLs. Those with a name are saved as PDF too."""

    def __init__(self, folder: Path, summary: Summary, sequences: list[Sequence], scored: dict[str, Scored]) -> None:
        self._folder, self._summary, self._sequences, self._scored = folder, summary, sequences, scored
        self._places = {sequence.name: place for place, sequence in enumerate(sequences)}
        folder.mkdir(exist_ok=True)

    def overall(self) -> dict[str, str]:
        figures = {kind: plots.curve_plot(self._summary, kind) for kind in CURVES}
        others = {"long_term": plots.long_term_plot(self._summary), "speed": plots.speed_plot(self._summary)}
        return {kind: self._keep(figure, "svg", kind) for kind, figure in (figures | others).items() if figure}

    def by_attribute(self) -> dict[str, str]:
        return {
            f"{kind}, {name}": self._keep(plots.curve_plot(self._summary, kind, name), "svg", f"{kind}-{name}")
            for name in self._summary.attributes
            for kind in ("precision", "success")
        }

    def strips(self) -> dict[str, str]:
        filmed, found = [one for one in self._sequences if one.has_footage and one.present.any()], {}
        for one in plots.choose_sequences(self._summary, filmed) if filmed else ():
            boxes = {name: scored.boxes[self._places[one.name]] for name, scored in self._scored.items()}
            if figure := _unless_unreadable(plots.strip, self._summary, one, boxes):
                found[one.name] = self._keep(figure, "jpeg", f"strip-{one.name}")
        return found

    def worst(self, tracker: str) -> list[WorstCase]:
        outcomes, found = self._summary.trackers[tracker].sequences, []
        for name in sorted(outcomes, key=lambda name: outcomes[name].success)[:WORST]:
            one, boxes = self._sequences[self._places[name]], self._scored[tracker].boxes[self._places[name]]
            filmed = one.has_footage and one.present.any()
            figure = _unless_unreadable(plots.snapshot, self._summary, one, tracker, boxes) if filmed else None
            found.append(WorstCase(name, outcomes[name], self._keep(figure, "jpeg") if figure else None))
        return found

    def _keep(self, figure: Figure, kind: str, name: str | None = None) -> str:
        bounds = figure.get_tightbbox().padded(0.03 if name else 0)
        if name:
            path = self._folder / (re.sub(r"[^\w-]", "_", name)[:60] + ".pdf")
            while path.exists():
                path = path.with_stem(path.stem + "_")
            figure.savefig(path, bbox_inches=bounds, metadata={"CreationDate": None, "Creator": CREATOR})
        data = io.BytesIO()
        figure.savefig(data, format=kind, bbox_inches=bounds, dpi=145)
        media_type = "svg+xml" if kind == "svg" else kind
        return f"data:image/{media_type};base64,{base64.b64encode(data.getvalue()).decode()}"


def _unless_unreadable(draw: Callable[..., Figure], *arguments: object) -> Figure | None:
    try:
        return draw(*arguments)
    except InputError as error:
        warn(f"the report lacks a picture: {error}")
        return None
