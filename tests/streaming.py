"""A real RTSP server on loopback, and a camera whose frames say when they were sent."""

import json
import socket
import subprocess
import threading
import time
from contextlib import suppress
from itertools import count

import av
import numpy as np

PASSWORD = "s3cret-word"
BITS, FPS = 16, 30


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """MediaMTX, with every other protocol off."""

    def __init__(self, folder):
        self.port, self._folder = free_port(), folder
        self.url = f"rtsp://pilot:{PASSWORD}@127.0.0.1:{self.port}/live"
        user = {"user": "pilot", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [user],
            "paths": {"live": {}},
        }
        (folder / "mediamtx.yml").write_text(json.dumps(settings))
        self.start()

    def start(self):
        self._process = subprocess.Popen(["mediamtx"], cwd=self._folder, stdout=subprocess.DEVNULL)

    def stop(self):
        self._process.kill()
        self._process.wait()


class Camera(threading.Thread):
    """Sends H.264 in real time, again whenever it is cut off. A frame shows its number in binary bars."""

    def __init__(self, url):
        super().__init__(daemon=True)
        self.url, self.sent, self._stopped = url, [], threading.Event()
        self.start()

    def run(self):
        while not self._stopped.wait(0.1):
            with suppress(av.FFmpegError):
                self._send()

    def _send(self):
        kind, options = ("rtsp", {"rtsp_transport": "tcp"}) if self.url.startswith("rtsp") else ("mpegts", {})
        with av.open(self.url, "w", kind, options | {"flush_packets": "1"}) as container:
            settings = {"preset": "ultrafast", "tune": "zerolatency", "g": "15"}
            stream, began = container.add_stream("libx264", FPS, settings, width=320, height=180), time.monotonic()
            for tick in count(1):
                bars = (len(self.sent) >> np.arange(BITS) & 1).astype(np.uint8).repeat(20) * 255
                self.sent.append(time.monotonic())
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.tile(bars, (180, 1)), "gray")))
                if self._stopped.wait(began + tick / FPS - time.monotonic()):
                    return

    def number(self, image):
        return int((image[90, 10::20, 0] > 127) @ (1 << np.arange(BITS)))

    def stop(self):
        self._stopped.set()
        self.join()
