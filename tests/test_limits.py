"""What is past a stated limit is refused in one line, in a process whose memory is capped."""

import struct
import subprocess
import sys
import zlib

import pytest

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory"), pytest.mark.slow]
CAPPED = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**30,) * 2); import pitviper.cli as c; c.main()"
BOX = ["--box", "9,9,20,20"]


def png(width, height):
    """Its header alone is true."""
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0"), b"IEND"
    parts = (struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["track", "wide", *BOX], "limit is 16384"),
        (["track", "vast", *BOX], "limit"),
        (["track", "wide.y4m", *BOX], "limit is 16384"),
        (["track", "wide", *BOX * 257], "limit is 256"),
        (["track", "wide", *(f"--box=a=9,9,20,20@{frame}" for frame in range(4097))], "limit is 4096"),
        (["convert", "huge.csv", "--to", "mot", "--out", "out.txt"], "limit of 128 MB"),
    ],
    ids=["a wide image", "a vast image", "a wide video", "targets", "boxes", "a text file"],
)
def test_past_a_limit(tmp_path, arguments, message):
    for name, size in {"wide": (16385, 9000), "vast": (10**6, 10**6)}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").write_bytes(png(*size))
    (tmp_path / "wide.y4m").write_bytes(b"YUV4MPEG2 W16386 H9000 F30:1 C420\nFRAME\n")
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(2**32)
    done = subprocess.run([sys.executable, "-c", CAPPED, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1
