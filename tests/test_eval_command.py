import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pitviper.cli import run
from pitviper.evaluation import runs
from pitviper.runtime.graphs import locate
from pitviper.runtime.providers import PROVIDERS

HOSTILE = "=<img src=x onerror=alert(1)>_$x^$&%\\input{a}"


@pytest.fixture
def clips(folders, tmp_path, monkeypatch):
    """Three copies of one sequence, in the current folder."""
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        shutil.copytree(folders[2] / "car", f"clips/{name}")
    return Path("clips")


@pytest.fixture
def tracked(monkeypatch):
    """The sequences that are tracked in this process."""
    names, write = [], runs.write_rows

    def noting(path, rows, decimals):
        names.extend([path.stem] * (rows.ndim == 2))
        write(path, rows, decimals)

    monkeypatch.setattr(runs, "write_rows", noting)
    return names


def evaluate(*arguments):
    return run(["eval", "clips", "--workers", "1", *arguments])


def scores(capsys):
    """Each tracker's row, less its name and speed."""
    return [line.split()[1:-1] for line in capsys.readouterr().out.splitlines()[4:-2]]


@pytest.mark.slow
def test_a_run_resumes_and_never_reuses_other_footage_models_or_settings(clips, tracked, capsys):
    def again(*arguments):
        tracked.clear()
        assert evaluate(*arguments) == 0
        return "".join(tracked)

    assert again() == "abc"
    (first,) = scores(capsys)
    assert float(first[6]) > 0.7
    assert again() == ""
    assert scores(capsys) == [first]
    assert again("--compare", "pitviper-results/clips") == ""
    assert scores(capsys) == [first]

    (folder,) = Path("pitviper-results/clips").iterdir()
    (folder / "a.txt").write_text("1,2,3,4\n" * 6)
    Image.open(clips / "c/4.jpg").rotate(1).save(clips / "c/4.jpg")
    assert again() == "ac"
    truth = np.loadtxt(clips / "b/groundtruth.txt", delimiter=",")
    np.savetxt(clips / "b/groundtruth.txt", truth + 1)
    assert again() == "b"
    assert again("--tau", "1") == "abc"
    manifest = shutil.copytree(locate("adtrack"), Path("copy/adtrack")) / "manifest.json"
    assert again("--model", "copy/adtrack") == ""
    manifest.write_text(manifest.read_text().replace('"least_side": 16', '"least_side": 17'))
    assert again("--model", "copy/adtrack") == "abc"


def test_each_provider_runs_and_keeps_its_own_results(clips, tracked, monkeypatch):
    monkeypatch.setitem(PROVIDERS, "twin", PROVIDERS["cpu"])
    asked, load = [], runs.Model
    monkeypatch.setattr(runs, "Model", lambda model, provider: asked.append(provider) or load(model, provider=provider))
    assert evaluate("--provider", "TWIN") == 0
    assert asked == ["twin", "twin"]
    assert evaluate() == 0
    assert "".join(tracked) == "abcabc"
    assert {one.name[:-11] for one in Path("pitviper-results/clips").iterdir()} == {"adtrack", "adtrack-twin"}


@pytest.mark.slow
def test_shards_and_workers_give_the_same_files(clips, tracked, capsys):
    assert evaluate("--shard", "1/2", "--results", "one") == 0
    assert (tracked, capsys.readouterr().out) == (["a", "c"], "")
    assert evaluate("--shard", "2/2", "--results", "two") == 0
    shutil.copytree("two", "one", dirs_exist_ok=True)
    assert evaluate("--results", "one") == 0
    assert tracked == ["a", "c", "b"]
    assert run(["eval", "clips", "--workers", "2", "--results", "three"]) == 0
    texts = [[path.read_text() for path in sorted(Path(name).glob("*/?.txt"))] for name in ("one", "three")]
    assert texts[0] == texts[1] and len(texts[0]) == 3


def test_a_bad_sequence_is_named_and_the_others_are_kept(clips, tracked, capsys):
    (clips / "a/8.jpg").write_bytes(b"")
    assert evaluate() == 1
    assert (
        "a failed, and the other sequences are kept" in (line := capsys.readouterr().err.splitlines()[-1])
        and "8.jpg" in line
    )
    assert tracked == ["b", "c"]


@pytest.mark.slow
def test_ctrl_c_is_one_line_and_keeps_the_finished_sequences(clips):
    for name in "ab":  # long enough to be running still when c is done; c gets the third worker
        for index in range(100, 5000):
            os.link(clips / name / "0.jpg", clips / name / f"{index}.jpg")
        with (clips / name / "groundtruth.txt").open("a") as truth:
            truth.write("1,1,9,9\n" * 4900)
    command = [sys.executable, "-m", "pitviper", "eval", "clips", "--workers", "3", "--results", "kept"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while process.poll() is None and not list(Path("kept").glob("*/stamps/c.*")):
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        lines = [line for line in process.communicate()[1].splitlines()[1:] if not line.startswith("sequence")]
    assert (process.returncode, lines) == (130, ["pitviper: interrupted; what was written so far is kept"])
    assert [path.name for path in Path("kept").glob("*/*.txt")] == ["c.txt"]


def test_one_camera_of_two_starts_on_its_own_truth(clips, tracked):
    (clips / "a/thermal").mkdir()
    for image in (clips / "a").glob("*.jpg"):
        shutil.copy(image, clips / "a/thermal")
    (clips / "a/visible").symlink_to("thermal")
    (clips / "a/groundtruth_thermal.txt").write_text("50,60,70,80\n" * 6)
    assert evaluate("--sequence", "A", "--camera", "thermal", "--results", "out") == 0
    assert next(Path("out").glob("adtrack-thermal-*/a.txt")).read_text().startswith("50.000,60.000,70.000,80.000\n")
    assert evaluate("--sequence", "a", "--model", "hift", "--model", "adtrack", "--results", "out") == 0
    assert len(list(Path("out").glob("hift-visible-*/a.txt"))) == 1


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_the_report_is_whole_and_names_stay_text(clips, capsys):
    pytest.importorskip("pitviper.reports.report")
    (clips / "a").rename(clips / HOSTILE)
    (clips / "b/attributes.txt").write_text("../<b>&")
    truth = np.loadtxt(clips / "b/groundtruth.txt", delimiter=",")
    for tracker, boxes in ((HOSTILE, truth), ("_late", np.where(np.arange(6)[:, None] < 3, truth, np.nan))):
        Path("others", tracker).mkdir(parents=True)
        for name in (HOSTILE, "b", "c"):
            np.savetxt(Path("others", tracker, f"{name}.txt"), boxes)
    Path("report/figures").mkdir(parents=True)
    Path("report/figures/speed.pdf").write_text("mine")
    Path("report/figures/success-old.pdf").write_text("/Creator (pitviper)")
    assert evaluate("--model", "adtrack", "--compare", "others", "--report", "report", "--overwrite") == 0
    assert Path("report/figures/speed.pdf").read_text() == "mine"
    assert b"/Creator (pitviper)" in Path("report/figures/success.pdf").read_bytes()

    data = json.loads(Path("report/scores.json").read_text())
    assert list(data["trackers"]) == [HOSTILE, "adtrack", "_late"]
    assert data["overall"]["trackers"]["_late"]["measures"]["success"]["value"] == pytest.approx(10 / 21)
    page = Page(Path("report/index.html").read_text())
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert len(images) == 5 + 2 + 3 + 9
    assert all(set(one) <= {"alt", "src", "class"} and one["src"].startswith("data:image/") for one in images)
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    assert HOSTILE in page.texts and sum("off from frame 3, for 3" in text for text in page.texts) == 3
    assert len(list(Path("report/figures").glob("*.pdf"))) == 1 + 5 + 2 + 3
    with Path("report/sequences.csv").open() as stream:
        assert list(csv.reader(stream))[1][:2] == ["'" + HOSTILE] * 2
    assert (
        r"{}=\textless{}img src=x onerror=alert(1)\textgreater{}\_\$x\textasciicircum{}\$\&\%\textbackslash{}input\{a\}"
        r" & \textcolor{red}{\textbf{1.000}} & \textcolor{red}{\textbf{0.952}}"
    ) in Path("report/attributes.tex").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shard 0/2", "--shard must be"),
        ("--convention vot", "--convention must be"),
        ("--sequence d*", "no sequence like d*"),
        ("--compare nowhere", "does not exist"),
        ("--compare clips --tau 1", "add --model"),
        ("--model adtrack --model adtrack", "given twice"),
        ("--camera thermal", "has no thermal footage"),
        ("--report site", "not of an earlier report"),
        ("--tau 2", "from 0 to 1"),
        ("--provider npu", "one of"),
        ("--compare clips --provider cuda", "add --model"),
        ("--results clips/a/0.jpg", "cannot make the folder"),
    ],
)
def test_bad_options_get_one_line_before_any_tracking(clips, tracked, capsys, arguments, message):
    Path("site").mkdir()
    Path("site/index.html").touch()
    assert evaluate(*arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not tracked
