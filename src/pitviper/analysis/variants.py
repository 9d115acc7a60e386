"""The variants in HiFT's supplement: the settings that make each, and what Tables 1 to 3 print for it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from pitviper.errors import InputError
from pitviper.nets.hift.settings import HiFTSettings

Printed = tuple[float, float] | None
"""Precision and success."""


class Variant(NamedTuple):
    title: str
    changes: dict[str, Any]
    uav20l: Printed
    uav123_10fps: Printed

    def of(self, settings: HiFTSettings) -> HiFTSettings:
        return replace(settings, **self.changes)


VARIANTS = {
    "hift": Variant("HiFT: M3, M4, M5", {}, (0.763, 0.566), (0.754, 0.574)),
    "435": Variant("M4, M3, M5", {"order": (4, 3, 5)}, (0.692, 0.526), (0.759, 0.577)),
    "354": Variant("M3, M5, M4", {"order": (3, 5, 4)}, (0.642, 0.485), (0.743, 0.565)),
    "453": Variant("M4, M5, M3", {"order": (4, 5, 3)}, (0.650, 0.497), (0.709, 0.529)),
    "543": Variant("M5, M4, M3", {"order": (5, 4, 3)}, (0.648, 0.498), (0.719, 0.533)),
    "534": Variant("M5, M3, M4", {"order": (5, 3, 4)}, (0.633, 0.485), (0.734, 0.560)),
    "baseline": Variant("Baseline", {"transformer": "none"}, (0.611, 0.463), None),
    "ot": Variant("+OT", {"transformer": "original"}, (0.597, 0.446), None),
    "ft": Variant("+FT", {"transformer": "feature"}, (0.675, 0.496), None),
    "pe": Variant("+HFT+PE", {"decoder_position": True}, (0.629, 0.486), None),
    "rl": Variant("+HFT+RL", {"labels": "rectangle"}, (0.689, 0.523), None),
    "resnet": Variant("Baseline (ResNet)", {"transformer": "none", "backbone": "resnet"}, None, (0.722, 0.528)),
}


def chosen_variants(texts: Iterable[str]) -> list[str]:
    """The names in some typed lists, once each; all of them if there are none."""
    names = list(dict.fromkeys(name for text in texts for name in re.findall(r"[^\s,;+]+", text.lower())))
    if unknown := [name for name in names if name not in VARIANTS]:
        raise InputError(f"--variant must be from {', '.join(VARIANTS)}, not {', '.join(unknown)}")
    return names or list(VARIANTS)
