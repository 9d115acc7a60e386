"""The guide's weights, from a mock hub on loopback. It serves a small stand-in for the real file."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants

from pitviper.backends.sam import weights
from pitviper.cli import run

CONTENT = bytes(range(256)) * 1000
TRACK = ["track", "in.mp4", "--box", "251,470,73,59", "--end", "1"]
FAULTS = {
    "cut off": "broke off",
    "stalled": "timed out",
    "corrupt": "damaged",
    "too long": "damaged",
    "missing": "404",
    "silent": "no answer",
    "refused": "127.0.0.1",
    "offline": "HF_HUB_OFFLINE",
}


class Hub(BaseHTTPRequestHandler):
    """As huggingface.co does, it redirects to the file, and adds a warning for its client to log."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        if self.server.fault == "silent":
            self.server.ended.wait()
            return
        self.send_response(404 if self.server.fault == "missing" else 302)
        self.send_header("Location", "/file")
        self.send_header("X-HF-Warning", "unauthenticated; Please log in")
        self.end_headers()

    def do_GET(self):
        if self.path != "/file":
            self.do_HEAD()
            return
        self.server.requests.append(self.path)
        body = {"corrupt": CONTENT[::-1], "too long": CONTENT * 2}.get(self.server.fault, CONTENT)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[:100_000] if self.server.fault in ("cut off", "stalled") else body)
        if self.server.fault == "stalled":
            self.server.ended.wait()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(request, tmp_path, monkeypatch, clip):
    """Its parameter is one of `FAULTS`. The environment is for subprocesses: this one has read its own already."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.fault, server.requests, server.ended = getattr(request, "param", None), [], threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    deaf = socket.socket()
    deaf.bind(("127.0.0.1", 0))
    address = f"http://127.0.0.1:{deaf.getsockname()[1] if server.fault == 'refused' else server.server_port}"
    for name, value in {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": server.fault == "offline"}.items():
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_ENDPOINT", address)
    monkeypatch.delenv("PITVIPER_GUIDE")
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.3 if server.fault == "stalled" else 30)
    monkeypatch.setattr(weights, "ANSWER_SECONDS", 0.3 if server.fault == "silent" else 30)
    monkeypatch.setattr(weights, "BYTES", len(CONTENT))
    monkeypatch.setattr(weights, "SHA256", hashlib.sha256(CONTENT).hexdigest())
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, "in.mp4")
    with server, deaf:
        yield server
        server.ended.set()
        server.shutdown()


def written():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file() and path.name != "in.mp4")


def test_it_downloads_once_to_where_huggingface_hub_looks(hub, capsys):
    counts = []
    path = weights.find_weights(progress=counts.append)
    assert path.read_bytes() == CONTENT and counts == sorted(counts) and counts[-1] == len(CONTENT)
    assert hub.requests[0] == f"/{weights.REPOSITORY}/resolve/{weights.REVISION}/model.safetensors"
    assert str(path) == huggingface_hub.try_to_load_from_cache(weights.REPOSITORY, path.name, revision=weights.REVISION)
    hub.requests.clear()
    assert run(["download"]) == run(["download", "--out", "a/b"]) == 0
    assert not hub.requests and weights.find_weights("a/b").read_bytes() == CONTENT
    assert capsys.readouterr().err.splitlines() == [
        f"the guide's weights are in {folder}" for folder in (path.parent, Path("a/b"))
    ]


def test_runs_that_start_together_share_one_download(hub):
    with ThreadPoolExecutor(3) as pool:
        paths = list(pool.map(weights.find_weights, [None] * 3))
    assert {path.read_bytes() for path in paths} == {CONTENT} and hub.requests.count("/file") == 1


@pytest.mark.parametrize("damage", [CONTENT[::-1], CONTENT[:9]], ids=["changed", "short"])
def test_a_damaged_cache_is_mended_and_a_damaged_folder_is_refused(damage, capsys):
    (path := weights.find_weights()).unlink()
    path.write_bytes(damage)
    os.utime(path, (1, 1))
    shutil.copytree(path.parent, "own")
    assert weights.find_weights().read_bytes() == CONTENT
    assert run([*TRACK, "--guide-weights", "own"]) == 2 and "damaged" in capsys.readouterr().err
    assert run(["download", "--out", "own"]) == 2 and Path("own", path.name).read_bytes() == damage
    assert run(["download", "--out", "own", "--overwrite"]) == 0 and Path("own", path.name).read_bytes() == CONTENT


@pytest.mark.parametrize("hub", FAULTS, indirect=True)
def test_a_failed_download_leaves_nothing_and_track_goes_on(hub, capsys):
    for command in (["download"], ["download", "--out", "own"], [*TRACK, "--guide"]):
        assert run(command) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "guide" in line and FAULTS[hub.fault] in line
    assert not written() and not Path("own").exists()
    assert run([*TRACK, "--quiet", "--out", "default.csv"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert "guide" in line and "fast model" in line
    assert run([*TRACK, "--no-guide", "--out", "fast.csv"]) == 0
    assert Path("default.csv").read_text() == Path("fast.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("hub", ["cut off", "silent", "offline"], indirect=True)
def test_a_process_says_one_line_and_nothing_else(hub):
    command = [sys.executable, "-m", "pitviper", *TRACK, "--quiet"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 0 and FAULTS[hub.fault] in line and written() == ["in.tracks.csv"]


@pytest.mark.parametrize("hub", ["missing"], indirect=True)
@pytest.mark.parametrize("option", ["--point 280,500", "--masks m.json --video v.mp4", "--guide-weights nowhere"])
def test_options_that_need_the_guide_fail_without_it(hub, option, capsys):
    assert run([*TRACK, *option.split()]) == run([*TRACK, *option.split(), "--no-guide"]) == 2
    without_weights, turned_off = capsys.readouterr().err.splitlines()
    assert "guide's weights" in without_weights and option.split()[0] in turned_off and not written()


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("track in.mp4", "--point"),
        ("track none.mp4 --point 9,9", "none.mp4"),
        ("track in.mp4 --point 9,9,9,9", "two numbers"),
        ("track in.mp4 --point 1280,9", "outside"),
        ("track in.mp4 --point nan,9", "outside"),
        ("track in.mp4 --split thermal-left --point 700,9", "its half"),
        ("track in.mp4 --point 9,9@99 --start 0", "point at frame 99"),
        ("track in.mp4 --point a=9,9 --box a=9,9,9,9", "two boxes or points"),
        ("track in.mp4 --point 9,9 --tau 2", "tau"),
        ("track in.mp4 --point 9,9 --masks m.png", ".json"),
        ("track in.mp4 --point 9,9 --video in.mp4", "overwrite the input"),
        ("track in.mp4 --point 9,9 --out no/t.csv", "folder does not exist"),
        ("bench in.mp4 --box 2000,9,9,9 --frames 2 --guide", "outside"),
        ("eval nowhere --guide", "nowhere"),
    ],
)
def test_bad_arguments_are_refused_before_any_download(hub, arguments, told, capsys):
    assert run(arguments.split()) == 2
    assert told in capsys.readouterr().err and not hub.requests and not written()


@pytest.mark.slow
def test_other_commands_download_nothing(hub, folders):
    for command in ("demo --frames 2", "bench --frames 2", f"eval {folders[2]} --workers 1"):
        assert run(command.split()) == 0
    assert not hub.requests
