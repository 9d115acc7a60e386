"""Turn pitviper's live rows into the angles by which a gimbal must pan and tilt to centre the target.

    pitviper track rtsp://drone/live --box 640,360,48,32 --out - | python examples/gimbal.py 1280 720 78

Prints a JSON line for each row. Angles are in degrees, positive to the right and upwards.
"""

import argparse
import json
import math
import sys


def angles(row: dict[str, float], width: int, height: int, field_of_view: float) -> tuple[float, float]:
    """For a lens without distortion."""
    focal = width / 2 / math.tan(math.radians(field_of_view) / 2)
    right, up = row["x"] + row["w"] / 2 - width / 2, height / 2 - row["y"] - row["h"] / 2
    return math.degrees(math.atan2(right, focal)), math.degrees(math.atan2(up, math.hypot(right, focal)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("width", type=int)
    parser.add_argument("height", type=int)
    parser.add_argument("field_of_view", type=float, help="across the picture's width, in degrees")
    camera = vars(parser.parse_args())
    for row in map(json.loads, sys.stdin):
        # A lost target's box is a guess: hold still, or the gimbal follows the ground.
        pan, tilt = (0.0, 0.0) if row["lost"] else angles(row, **camera)
        errors = {"pan": round(pan, 3), "tilt": round(tilt, 3)}
        print(json.dumps({key: row[key] for key in ("time", "target", "lost")} | errors), flush=True)


if __name__ == "__main__":
    main()
