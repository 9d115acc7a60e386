"""`pitviper layers`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pitviper.cli import options
from pitviper.cli.console import counted, say
from pitviper.cli.extras import extra
from pitviper.cli.options import FramesOption
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.errors import InputError
from pitviper.outputs import claim_numbered, output_folder
from pitviper.records import write_record
from pitviper.runtime.graphs import DEFAULT

TAUS = (0, 0.5, 0.65, 0.85, 0.95, 1)
FILES = ("layers.json", "layers.png", "exits.png", "score-maps.png")


def layers(
    folder: Annotated[Path, Argument(help="A labelled sequence, or a folder of them, with either camera or both.")],
    model: Annotated[str, Option(help="adtrack, or a folder with an ADTrack model.")] = DEFAULT,
    out: Annotated[Path, Option(help="The folder for the JSON and the plots.")] = Path("pitviper-layers"),
    tau: Annotated[
        list[float] | None,
        Option(help="A threshold to try beside the model's own. Repeatable.", show_default=", ".join(map(str, TAUS))),
    ] = None,
    frames: FramesOption = 300,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Show how soon the score map settles, what each layer is worth, and what tau trades."""
    sequences = open_benchmark(folder).sequences
    with extra("train", "layers"):
        from pitviper.analysis import figures
        from pitviper.analysis.layers import Analysis

    analysis, stopped = Analysis(model, tau or TAUS), None
    with output_folder(out, lambda folder: [folder / name for name in FILES], overwrite=overwrite) as place:
        try:
            for sequence in counted("sequence", sequences):
                analysis.add(sequence, frames)
        except (InputError, KeyboardInterrupt) as error:  # the sequences before it are still reported
            if not analysis.strips:
                raise
            stopped = error
        report = analysis.report()
        print(figures.tables(report))
        if stopped:
            place = claim_numbered(Path("layers"), "partial", "", Path, out)
            place.mkdir()
        write_record(place / FILES[0], report)
        figures.plot_layers(report, place / FILES[1])
        figures.plot_exits(report, place / FILES[2])
        figures.plot_strips(analysis.strips, place / FILES[3])
        if stopped:
            say(f"wrote the results so far in {place}")
            raise stopped
    say(f"wrote {', '.join(FILES)} in {out}")
