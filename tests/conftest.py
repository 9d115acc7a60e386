import os
from pathlib import Path

import pytest
from hypothesis import settings

from pitviper.demo import flight
from pitviper.media.writer import VideoWriter

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def footage():
    """The folder of real footage, with visible/, thermal/, pairs/ and raw16/. It is not part of the repository."""
    folder = os.environ.get("PITVIPER_FOOTAGE")
    if not folder:
        pytest.skip("set PITVIPER_FOOTAGE to the development sequences")
    return Path(folder)


@pytest.fixture(scope="session")
def flown():
    """Frames of the demo flight, and the car's true boxes."""
    return tuple(zip(*flight.fly(24), strict=True))


@pytest.fixture(scope="session")
def clip(flown, tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "flight.mp4"
    with VideoWriter(path, 30) as film:
        for index, image in enumerate(flown[0][:12]):
            film.write(image, index / 30)
    return path


def pytest_sessionfinish(session):
    if os.environ.get("PITVIPER_NO_SKIPS") and session.config.pluginmanager.getplugin("terminalreporter").stats.get(
        "skipped"
    ):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
