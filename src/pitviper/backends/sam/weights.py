"""The guide's weights: downloaded once from huggingface.co, or taken from a folder, and checked before every use.

huggingface_hub gives the address, the connection and the cache's place, so its settings apply. Its own download
is not used, because it can retry a connection that keeps breaking without end, and it logs each try.
"""

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path

from pitviper.errors import InputError
from pitviper.outputs import OutputFile, Taken, claim_folder, make_folder

REPOSITORY, REVISION = "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"
FILE_NAME, BYTES = "model.safetensors", 155_908_064
SHA256 = "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"
ANSWER_SECONDS = 4

Progress = Callable[[int], None]
"""Is told how many of the `BYTES` have come."""


def find_weights(folder: str | os.PathLike[str] | None = None, progress: Progress | None = None) -> Path:
    """The checked file: in `folder`, or else in Hugging Face's cache, to which it is downloaded if need be.

    Without `progress`, a terminal shows a bar.
    """
    if folder is not None:
        path = Path(folder) if os.path.isfile(folder) else Path(folder, FILE_NAME)  # noqa: PTH113, it never raises
        if not os.path.isfile(path):  # noqa: PTH113
            raise InputError(f"the guide's weights are not at {path}: `pitviper download --out FOLDER` fetches them")
        if not _is_whole(path):
            raise InputError(f"the guide's weights in {path} are damaged, or are not those of {REPOSITORY}")
        return path
    path = _cached_path()
    try:
        while not _is_whole(path):
            try:
                _fill_cache(path, progress)
            except Taken:  # another run is downloading them
                time.sleep(0.2)
    except (InputError, OSError) as error:
        raise InputError(f"cannot download the guide's weights: {error}") from error
    return path


def save_weights(folder: Path, overwrite: bool, progress: Progress | None = None) -> Path:
    """Put the file in a folder: from the cache, or else straight from the network."""
    path = folder / FILE_NAME
    if _is_whole(path):
        return path
    with claim_folder(folder), OutputFile(path, overwrite=overwrite) as output:
        if _is_whole(_cached_path()):
            shutil.copyfile(_cached_path(), output.draft)
            return path
        try:
            _download(output.draft, progress)
        except InputError as error:
            raise InputError(f"cannot download the guide's weights: {error}") from error
    return path


def _cached_path() -> Path:
    """Where huggingface_hub keeps the file, so that a copy which another program has fetched is used."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, "--".join(["models", *REPOSITORY.split("/")]), "snapshots", REVISION, FILE_NAME)


def _fill_cache(path: Path, progress: Progress | None) -> None:
    make_folder(path.parent)
    if os.path.lexists(path) and not _is_whole(path):
        path.unlink(missing_ok=True)
    with OutputFile(path) as output:
        _download(output.draft, progress)


def _download(draft: Path, progress: Progress | None) -> None:
    from huggingface_hub import constants, get_session, hf_hub_url
    from tqdm import tqdm

    if constants.HF_HUB_OFFLINE:
        raise InputError("HF_HUB_OFFLINE is set")
    url, timeout = hf_hub_url(REPOSITORY, FILE_NAME, revision=REVISION), constants.HF_HUB_DOWNLOAD_TIMEOUT
    digest, done = hashlib.sha256(), 0
    try:
        client = get_session()
        _in_time(lambda: client.head(url, follow_redirects=False, timeout=2 * ANSWER_SECONDS))
        with client.stream("GET", url, follow_redirects=True, timeout=timeout) as answer:
            if not answer.is_success:
                raise InputError(f"it answered {answer.status_code} {answer.reason_phrase}")
            hidden = True if progress else None  # None hides it only where there is no terminal
            bar = tqdm(desc="the guide's weights", total=BYTES, unit="B", unit_scale=True, disable=hidden)
            with bar, draft.open("wb") as file:
                for chunk in answer.iter_bytes():
                    done += file.write(chunk)
                    digest.update(chunk)
                    bar.update(len(chunk))
                    if done > BYTES:
                        break
                    if progress:
                        progress(done)
    except Exception as error:  # which HTTP library raises it depends on huggingface_hub's version
        if isinstance(error, OSError) and error.errno:  # the disk's, not the network's
            raise
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        cut = f" broke off after {done // 10**6} MB" if done else ""
        raise InputError(f"{constants.ENDPOINT}{cut}: {reason}") from error
    if digest.hexdigest() != SHA256:
        raise InputError(f"what {constants.ENDPOINT} sent is damaged, or is another file")


def _in_time(request: Callable[[], object]) -> None:
    """Fail within seconds if there is no network. A name lookup can hang, whatever the request's own timeout."""
    answer = Future[object]()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer.result(ANSWER_SECONDS)
    except TimeoutError as error:
        raise InputError(f"no answer within {ANSWER_SECONDS} seconds") from error


def _is_whole(path: Path) -> bool:
    with suppress(OSError):  # missing, or unreadable
        status = path.stat()
        return status.st_size == BYTES and _digest(path, status.st_mtime_ns, status.st_ino) == SHA256
    return False


@cache
def _digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
