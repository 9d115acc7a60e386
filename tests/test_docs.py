"""The commands, snippets and links that the docs show."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import pitviper
from pitviper.cli import app, run
from pitviper.labels.trackfile import read_tracks
from pitviper.media.writer import VideoEncoder

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text(encoding="utf-8") for path in (*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")))}
LINES = [line for text in PAGES.values() for line in re.findall(r"^\$ (.*)", text.replace("\\\n", ""), re.MULTILINE)]
COMMANDS = [shlex.split(found[1], comments=True) for line in LINES if (found := re.search(r"\bpitviper ([^|]*)", line))]
SNIPPETS = [code for text in PAGES.values() for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL)]
ELSEWHERE = re.compile(r"^(demo|studio|train|export|ablate|layers)|rtsp:|--model \S+/|got10k")
"""These take minutes, a server or a download. Their own tests run them; here their options are checked."""


@pytest.fixture(scope="module")
def desk(flown, tmp_path_factory):
    """The files that the docs name."""
    root = tmp_path_factory.mktemp("docs")
    for name, seen in {"flight": lambda image: image, "ir": lambda image: image[::2, ::2, [2, 2, 2]]}.items():
        with VideoEncoder(root / f"{name}.mp4", 2) as film:
            for index, image in enumerate(flown[0][:16]):
                film.write(seen(image), index / 2)
    for name in ("visible.mp4", "split.mp4", "~/data/UAV123/car/video.mp4"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / "flight.mp4", root / name)
    (root / "results/other").mkdir(parents=True)
    for name in ("~/data/UAV123/car/groundtruth.txt", "results/other/car.txt"):
        (root / name).write_text("".join(",".join(map(str, box)) + "\n" for box in flown[1][:16]))
    (root / "rig.json").write_text('{"homography": [[2, 0, 0], [0, 2, 0], [0, 0, 1]]}')
    (root / "tracks.csv").write_text("frame,target,x,y,w,h\n0,car,251,470,73,59\n")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(words)[:60])
def test_commands(words, desk, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    if {"download", "--guide", "--guide-weights", "--point", "--masks"} & set(words):
        weights = request.getfixturevalue("guide_weights")
        monkeypatch.delenv("PITVIPER_GUIDE")
        if "--guide-weights" in words:
            shutil.copytree(weights.parent, words[words.index("--guide-weights") + 1])
    if words[0] == "convert" and "--masks" in words:
        assert run(["track", "flight.mp4", "--box", "car=251,470,73,59", "--end", "0", "--masks", "masks.json"]) == 0
    if "--out" in words and (out := Path(words[words.index("--out") + 1])).name in ("tracks.csv", "rig.json"):
        out.unlink()  # other commands read what this one writes
    if ELSEWHERE.search(" ".join(words)):
        assert typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
    else:
        assert run(words) == 0


@pytest.mark.filterwarnings("ignore::pitviper.InputWarning")
@pytest.mark.parametrize("code", [code for code in SNIPPETS if not ELSEWHERE.search(code)], ids=lambda code: len(code))
def test_snippets(code, desk, tmp_path, monkeypatch, capsys):
    if "cv2" in code:
        pytest.importorskip("cv2")
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    exec(code, {})
    if "Writer" in code:
        assert len(read_tracks(Path("car.csv"))) == len(list(pitviper.read("car.mp4"))) == 16
    else:
        assert capsys.readouterr().out.count("Box(") == 15


def test_links_and_scripts_exist():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {name}#{anchor}"
        for script in re.findall(r"\b(?:benchmarks|scripts|examples)/\w+\.\w+", text):
            assert (ROOT / script).exists(), f"{page.name}: {script}"
