"""Where to look while the target is lost. It is still one window a frame."""

from pitviper.geometry import Window, clamped

RING = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1))
REACH = 0.6
"""In window spans: neighbours overlap enough for a target on their border to be whole in one."""


def side_window(home: Window, lost_frames: int, size: tuple[int, int]) -> Window | None:
    """On every second lost frame, the next of the eight windows around `home`. Otherwise None."""
    if lost_frames < 2 or lost_frames % 2:
        return None
    dx, dy = RING[(lost_frames // 2 - 1) % len(RING)]
    step = REACH * home.span
    x, y = clamped(home.x + dx * step, home.y + dy * step, size)
    return home._replace(x=x, y=y)
