import gc
import os
import shutil
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import settings
from PIL import Image, ImageDraw

from pitviper import InputError
from pitviper.backends.sam.weights import find_weights
from pitviper.datasets.sources import survey
from pitviper.demo import flight
from pitviper.media.writer import VideoEncoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # exporting makes millions of objects, and each collection walks all of PyTorch's
os.environ["PITVIPER_GUIDE"] = "0"  # here and in subprocesses; see `guided_if_asked`


def named_folder(variable, content):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {content}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def footage():
    """The folder of real footage, with visible/, thermal/, pairs/ and raw16/. It is not part of the repository."""
    return named_folder("PITVIPER_FOOTAGE", "the development sequences")


@pytest.fixture(scope="session")
def reference():
    """keys.json and expected.npz: the tensors of the HiFT authors' network, and its outputs for seeded weights."""
    return named_folder("PITVIPER_HIFT_REFERENCE", "the outputs of the authors' network")


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Whole benchmarks' truth, other trackers' raw results, and expected.tsv with what papers print for them."""
    folder = named_folder("PITVIPER_PUBLISHED", "the benchmarks' truth and published results")
    root = tmp_path_factory.mktemp("published")
    shutil.copy(folder / "expected.tsv", root)
    for archive in folder.glob("*.tar.xz"):
        shutil.unpack_archive(archive, root)
    return root


@pytest.fixture(scope="session")
def guide_weights():
    """The file of the guide's weights. It is downloaded once, to Hugging Face's cache."""
    try:
        return find_weights(progress=lambda _: None)
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def guided_if_asked(request):
    """`track` and `studio` are unguided, except in a test that takes `guide_weights`."""
    if "guide_weights" in request.fixturenames:
        request.getfixturevalue("monkeypatch").delenv("PITVIPER_GUIDE")


@pytest.fixture(scope="session")
def flown():
    """Frames of the demo flight, and the car's true boxes."""
    return tuple(zip(*flight.fly(24), strict=True))


@pytest.fixture(scope="session")
def clip(flown, tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "flight.mp4"
    with VideoEncoder(path, 30) as film:
        for index, image in enumerate(flown[0][:12]):
            film.write(image, index / 30)
    return path


@pytest.fixture(scope="session")
def folders(tmp_path_factory, flown):
    """Masked stills, boxed stills and a sequence, cut from the demo flight."""
    root = tmp_path_factory.mktemp("data")
    for folder in ("masked/Images", "masked/Masks", "boxed/images", "boxed/labels", "clips/car"):
        (root / folder).mkdir(parents=True)
    truth = []
    for index, (image, (x, y, w, h)) in enumerate(islice(zip(*flown, strict=True), 0, 24, 4)):
        picture, x, y = Image.fromarray(image[300:660, 100:580, ::-1]), x - 100, y - 300
        mask = Image.new("L", picture.size)
        ImageDraw.Draw(mask).ellipse((x, y, x + w, y + h), 255)
        mask.save(root / f"masked/Masks/{index}.png")
        for folder in ("masked/Images", "boxed/images", "clips/car"):
            picture.save(root / folder / f"{index}.jpg")
        (root / f"boxed/labels/{index}.txt").write_text(
            f"0 {(x + w / 2) / 480} {(y + h / 2) / 360} {w / 480} {h / 360}"
        )
        truth.append(f"{x},{y},{w},{h}\n")
    (root / "clips/car/groundtruth.txt").write_text("".join(truth))
    return [root / "masked", root / "boxed", root / "clips"]


@pytest.fixture(scope="session")
def data(folders):
    """Those folders, to draw pairs from."""
    return pytest.importorskip("pitviper.training.footage").Footage(survey(folders))


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.getplugin("terminalreporter")
    if os.environ.get("PITVIPER_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
