"""Scores as CSV and LaTeX. Names stay text in both."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

from pitviper.evaluation.summary import Outcome, Summary
from pitviper.reports.tables import Cell, Table
from pitviper.tables import as_text_cell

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
        for name, standing in subset.trackers.items():
            start = summary.benchmark, summary.convention, name, attribute, len(subset.sequences)
            yield from ((*start, key, one.value, *one.interval) for key, one in standing.measures.items())
            yield *start, "fps", standing.fps, None, None


def sequence_rows(summary: Summary) -> Iterator[Row]:
    yield "tracker", "sequence", *Outcome.model_fields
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
