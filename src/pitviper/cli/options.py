"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pitviper.media.pairing import Split

ModelOption = Annotated[str, Option(help="A shipped model's name, or a model folder.")]
ThreadsOption = Annotated[int, Option(help="Threads that work on each frame.")]
TauOption = Annotated[
    float | None,
    Option(help="The early exit's threshold, 0 to 1. Higher is slower; at 1 nothing exits early."),
]
FpsOption = Annotated[
    float | None, Option(help="Time frames by this rate.", show_default="a video's own; 30 for images")
]
ThermalOption = Annotated[
    Path | None, Option(help="A thermal video, folder or TIFF: grey, false colour, or raw 16-bit.")
]
ThermalFpsOption = Annotated[
    float | None, Option(help="Time thermal frames by this rate.", show_default="a video's own; images pair in order")
]
ThermalOffsetOption = Annotated[
    float | None, Option(help="Seconds by which the thermal recording started later; negative if earlier.")
]
SplitOption = Annotated[Split | None, Option(case_sensitive=False, help="The source shows both cameras side by side.")]
