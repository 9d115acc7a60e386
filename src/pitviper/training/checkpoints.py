"""What a run was asked to do, and the file that lets it go on."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch

from pitviper.errors import InputError
from pitviper.runtime.graphs import locate

FORMAT = 1
FILE_NAME = "checkpoint.pt"


@dataclass(frozen=True)
class Plan:
    steps: int
    batch: int
    """Pairs a step, in each process."""
    rate: float
    seed: int = 0
    start: str | None = None
    folders: tuple[str, ...] = ()
    """`start` and `folders` are names, not paths, so that a run can move to another machine."""

    @classmethod
    def of(cls, steps: int, batch: int, rate: float, seed: int, start: str | None, folders: list[Path]) -> Self:
        names = tuple(folder.resolve().name for folder in folders)
        return cls(steps, batch, rate, seed, None if start is None else locate(start).resolve().name, names)


def write_checkpoint(path: Path, plan: Plan, state: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("wb") as stream:
        torch.save({"format": FORMAT, "plan": asdict(plan), **state}, stream)
    partial.replace(path)


def read_checkpoint(path: Path, plan: Plan) -> dict[str, Any]:
    """The state of the run that `plan` goes on with. Its steps, batch and rate may have changed."""
    try:
        state: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
        version = state["format"]
    except (OSError, EOFError, LookupError, RuntimeError, TypeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged, or is not pitviper's: choose another --out") from error
    if version > FORMAT:
        raise InputError(f"{path} has format {version}: it needs a newer pitviper")
    for field, label in (("seed", "--seed"), ("start", "--from"), ("folders", "the data")):
        if (before := state["plan"][field]) != getattr(plan, field):
            raise InputError(f"{path} is of a run with {label} {before}: repeat that, or choose another --out")
    if state["step"] > plan.steps:
        raise InputError(f"{path} is at step {state['step']}, past --steps {plan.steps}")
    return state
