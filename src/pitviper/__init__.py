"""Point at an object in drone video and follow it, in real time, on a plain CPU.

The names below are the public interface. Submodules are internal, but for `adapters.got10k`.
"""

from pitviper.backends.base import Result
from pitviper.errors import InputError, InputWarning
from pitviper.geometry import Box
from pitviper.labels.writers import MaskWriter, TrackWriter, VideoWriter
from pitviper.media.frame import Frame
from pitviper.media.reader import Reader, read
from pitviper.tracking.session import Model, Session, Tracker

__all__ = [
    "Box",
    "Frame",
    "InputError",
    "InputWarning",
    "MaskWriter",
    "Model",
    "Reader",
    "Result",
    "Session",
    "TrackWriter",
    "Tracker",
    "VideoWriter",
    "read",
]
