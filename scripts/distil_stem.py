"""Give a trained model the slim stem, by teaching it to describe crops as the model's own stem does.

    python scripts/distil_stem.py wide/ data/duts data/davis --out slim/

All that follows the stem is kept, so the result tracks at once. `pitviper train --from slim/` then wins back most of
what was lost.
"""

import argparse
from pathlib import Path

import torch
from torch.nn import functional as F

from pitviper.datasets.sources import survey
from pitviper.nets import weights
from pitviper.nets.weights import slimmed
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import read_manifest
from pitviper.training.batches import Batches
from pitviper.training.distributed import claim, has_bfloat16
from pitviper.training.footage import Footage
from pitviper.training.optimisers import Muon
from pitviper.training.packaging import inherited_fields, package
from pitviper.training.recipe import Recipe

RECIPE = Recipe(batch=8, learning_rate=0.008)
CACHE_GIGABYTES = 6


def distil(teacher: torch.nn.Module, student: torch.nn.Module, batches: Batches, steps: int) -> None:
    matrices = [{"params": [weight for weight in student.parameters() if weight.ndim > 1]}]
    biases = [weight for weight in student.parameters() if weight.ndim == 1]
    optimisers = Muon(matrices, 0, weight_decay=0.01), torch.optim.AdamW(biases, 0, weight_decay=0)
    for step in range(steps):
        crops = batches[step].search.flatten(0, 1)
        crops = torch.cat([crops, crops.transpose(1, 2).flip(1)])  # a rotated copy is cheaper than staging more
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(crops.device)):
            with torch.no_grad():
                wanted = teacher(crops)
            given = student(crops)
        loss = sum(
            F.mse_loss(a.float(), b.float()) / b.float().var(0).mean() for a, b in zip(given, wanted, strict=True)
        )
        student.zero_grad()
        loss.backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = RECIPE.rate(step, step / steps)
            optimiser.step()
        if step % 200 == 0:
            print(f"step {step}: {loss.item() / len(given):.3f} of the variance is unexplained", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=2400)
    arguments = parser.parse_args()
    source = locate(arguments.model)
    wide = weights.load_network(source / weights.FILE_NAME).to(memory_format=torch.channels_last)
    settings = slimmed(wide.settings)
    torch.manual_seed(0)
    slim = weights.start_network(settings, wide.state_dict()).to(memory_format=torch.channels_last)
    with claim("cpu", 1):
        batches = Batches(Footage(survey(arguments.folders), gigabytes=CACHE_GIGABYTES), settings, RECIPE, 0)
        distil(wide.embedding, slim.embedding, batches, arguments.steps)
    package(slim, arguments.out, inherited_fields(read_manifest(source), wide.settings, settings))
