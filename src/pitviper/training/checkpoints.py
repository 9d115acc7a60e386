"""What a run was asked to do, and the file that lets it go on."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pitviper.datasets.sources import Source
from pitviper.errors import InputError
from pitviper.nets.catalogue import Settings, parse_settings
from pitviper.nets.pretrained import read_pickled
from pitviper.outputs import write_whole
from pitviper.records import check_format
from pitviper.training.recipe import Recipe

FORMAT = 1
FILE_NAME = "checkpoint.pt"
MAY_CHANGE = {"steps", "batch", "learning_rate", "mixed_precision", "network"}
"""Of the recipe, when a run resumes. The network is held to its settings instead of its name."""
OTHERWISE = "or choose another --out, or start anew with --overwrite"
LABELS = {"seed": "--seed", "start": "a start from", "data": "the data"}


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    seed: int = 0
    start: str = "nothing"
    data: str = ""
    """`start` and `data` hold names, not paths, so that a run can move to another machine."""
    minutes: float | None = None
    """In place of the recipe's steps."""

    def fixed(self) -> dict[str, object]:
        recipe = self.recipe.model_dump(mode="json", exclude=MAY_CHANGE)
        return {"seed": self.seed, "start": self.start, "data": self.data} | recipe


def data_name(sources: list[Source]) -> str:
    return ", ".join(source.name for source in sources)


def write_checkpoint(path: Path, plan: Plan, state: dict[str, Any]) -> None:
    torch.save({"format": FORMAT, "plan": plan.fixed(), **state}, stream := io.BytesIO())
    write_whole(path, stream.getvalue())


def read_checkpoint(path: Path, plan: Plan, settings: Settings) -> dict[str, Any]:
    """The state of the run that `plan` goes on with."""
    state = read_pickled(path)
    if not isinstance(state, dict) or not isinstance(state.get("format"), int):
        raise InputError(f"{path} is not pitviper's: choose another --out")
    check_format(path, state["format"], FORMAT)
    for field, value in plan.fixed().items():
        if (before := state["plan"].get(field, value)) != value:  # a field that it lacks is newer than it
            label = LABELS.get(field, f"the recipe's {field}")
            raise InputError(f"{path} is of a run with {label} {before}: repeat that, {OTHERWISE}")
    if parse_settings(state["family"], state["settings"]) != settings:
        raise InputError(f"{path} is of a run with another --network or --set: repeat those, {OTHERWISE}")
    if plan.minutes is None and state["step"] > plan.recipe.steps:
        raise InputError(f"{path} is at step {state['step']}, past --steps {plan.recipe.steps}")
    return state
