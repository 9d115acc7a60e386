"""An evaluation's tables, as text, CSV and LaTeX. Names are escaped in each."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pitviper.evaluation.summary import ENOUGH, Measure, SequenceResult, Subset, Summary, TrackerScores
from pitviper.tables import as_text_cell

PLACES = 3


class Cell(NamedTuple):
    text: str
    place: int | None = None
    """The rank, from 1 to `PLACES`. The last tracker has none, and scores that print alike share one."""
    note: str = ""


class Table(NamedTuple):
    headings: list[str]
    groups: list[str]
    """Headings above the headings, if any. Each spans the same number of columns."""
    rows: dict[str, list[Cell]]

    def split(self, most: int) -> list["Table"]:
        """Split into tables of at most `most` groups each."""
        span, parts = len(self.headings) // len(self.groups), []
        for first in range(0, len(self.groups), most):
            own = slice(span * first, span * (first + most))
            rows = {name: cells[own] for name, cells in self.rows.items()}
            parts.append(Table(self.headings[own], self.groups[first : first + most], rows))
        return parts


def main_measures(summary: Summary) -> list[str]:
    got10k = ["success", "success_50", "success_75"]
    usual = got10k if summary.convention == "got10k" else ["precision", "normalised_precision", "success"]
    return [*usual, "f_score"] if summary.has_scores else usual


def overall_table(summary: Summary, measures: list[str]) -> Table:
    def cells(tracker: TrackerScores) -> list[Cell]:
        scores = [
            _ranked(tracker, summary.overall, measure)._replace(note=_note(tracker.measures[measure], summary))
            for measure in measures
        ]
        return [*scores, Cell("-" if tracker.fps is None else f"{tracker.fps:.1f}")]

    headings = [summary.labels[measure] for measure in measures] + ["frames/s"]
    return Table(headings, [], {name: cells(tracker) for name, tracker in summary.overall.trackers.items()})


def attribute_table(summary: Summary) -> Table:
    """As Table 3 of HiFT's supplement."""
    subsets, measures = [*summary.attributes.items(), ("overall", summary.overall)], ("precision", "success")
    rows = {
        name: [_ranked(subset.trackers[name], subset, measure) for _, subset in subsets for measure in measures]
        for name in summary.trackers
    }
    groups = [f"{name} ({len(subset.sequences)})" for name, subset in subsets]
    return Table(["prec.", "succ."] * len(subsets), groups, rows)


def _ranked(tracker: TrackerScores, subset: Subset, measure: str) -> Cell:
    value = round(tracker.measures[measure].value, 3)
    place = 1 + sum(round(other.measures[measure].value, 3) > value for other in subset.trackers.values())
    return Cell(f"{value:.3f}", place if place <= min(PLACES, len(subset.trackers) - 1) else None)


def _note(score: Measure, summary: Summary) -> str:
    if len(summary.overall.sequences) < 2:
        return ""
    tied = score.tied_with_best and summary.enough and len(summary.trackers) > 1
    return f"[{score.interval[0]:.3f}, {score.interval[1]:.3f}]" + ("*" if tied else "")


def notes(summary: Summary) -> list[str]:
    """What the intervals mean, and what they say of the best trackers' order."""
    if len(summary.overall.sequences) < 2:
        return []
    stars = "* marks the best score, and those within its noise"
    caveat = stars if summary.enough else f"With under {ENOUGH}, they are too narrow to show a real difference"
    lines = [f"In brackets, 95% intervals over sequences. {caveat}."]
    best = list(summary.trackers)[:PLACES]
    for lead in (one for one in summary.leads if one.behind in best):
        low, high = lead.interval
        verdict = "not significant" if low <= 0 else "significant" if summary.enough else "too few sequences to tell"
        gap = f"{lead.value:.3f} [{low:.3f}, {high:.3f}] in {summary.labels['success']}"
        lines.append(f"{lead.ahead} leads {lead.behind} by {gap}: {verdict}.")
    return lines


def as_text(summary: Summary) -> list[str]:
    """Lines for a terminal."""
    table = overall_table(summary, main_measures(summary))
    rows = [["tracker", *table.headings]]
    rows += [[name, *(f"{cell.text} {cell.note}".strip() for cell in cells)] for name, cells in table.rows.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [summary.title, f"convention {summary.convention}: {summary.rule}", "", *lines, "", *notes(summary)]


COLOURS = {1: "red", 2: "green!55!black", 3: "blue"}
ESCAPES = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"}
    | {chr(code): " " for code in (*range(32), 127)}
)

Row = Iterable[str | float | None]


def score_rows(summary: Summary) -> Iterator[Row]:
    yield "benchmark", "convention", "tracker", "attribute", "sequences", "measure", "value", "low", "high"
    for attribute, subset in [("", summary.overall), *summary.attributes.items()]:
        for name, tracker in subset.trackers.items():
            start = summary.benchmark, summary.convention, name, attribute, len(subset.sequences)
            yield from ((*start, key, one.value, *one.interval) for key, one in tracker.measures.items())
            yield *start, "fps", tracker.fps, None, None


def sequence_rows(summary: Summary) -> Iterator[Row]:
    yield "tracker", "sequence", *SequenceResult.model_fields
    for name, entry in summary.trackers.items():
        yield from ((name, sequence, *one.model_dump().values()) for sequence, one in entry.sequences.items())


def lead_rows(summary: Summary) -> Iterator[Row]:
    yield "ahead", "behind", "success", "low", "high"
    yield from ((one.ahead, one.behind, one.value, *one.interval) for one in summary.leads)


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(
            [as_text_cell(one) if isinstance(one, str) else one for one in row] for row in rows
        )


def as_latex(table: Table, summary: Summary, intervals: bool = False) -> str:
    """A `tabular`, with the best three in red, green and blue; or else with intervals."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    def cell(one: Cell) -> str:
        if intervals:
            return rf"{one.text} {{\scriptsize {one.note}}}" if one.note else one.text
        return rf"\textcolor{{{COLOURS[one.place]}}}{{\textbf{{{one.text}}}}}" if one.place else one.text

    span = len(table.headings) // max(1, len(table.groups))
    groups = [rf"\multicolumn{{{span}}}{{c}}{{{group.translate(ESCAPES)}}}" for group in table.groups]
    lines = [
        f"% {summary.title.translate(ESCAPES)}; convention {summary.convention}. Needs booktabs and xcolor.",
        rf"\begin{{tabular}}{{l{'c' * len(table.headings)}}}",
        r"\toprule",
        *([line(["", *groups])] if groups else []),
        line(["tracker", *table.headings]),
        r"\midrule",
        *(line([f"{{}}{name.translate(ESCAPES)}", *map(cell, cells)]) for name, cells in table.rows.items()),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
