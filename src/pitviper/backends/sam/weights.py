"""The guide's weights: downloaded once from huggingface.co, or taken from a folder, and checked before every use."""

import hashlib
import io
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any

from pitviper.errors import InputError

REPOSITORY, REVISION = "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"
FILE_NAME, BYTES = "model.safetensors", 155_908_064
SHA256 = "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"
ANSWER_SECONDS = 4

Progress = Callable[[int], None]
"""Is told how many of the `BYTES` have come."""


def find_weights(folder: str | os.PathLike[str] | None = None, progress: Progress | None = None) -> Path:
    """The checked file: in `folder`, or else in Hugging Face's cache, to which it is downloaded if need be.

    Without `progress`, huggingface_hub shows its own bar.
    """
    if folder is not None:
        path = Path(folder) if Path(folder).is_file() else Path(folder, FILE_NAME)
        if not path.is_file():
            raise InputError(f"the guide's weights are not at {path}: `pitviper download --out FOLDER` fetches them")
        if not _is_whole(path):
            raise InputError(f"the guide's weights in {path} are damaged, or are not those of {REPOSITORY}")
        return path

    import huggingface_hub  # slow to import

    cached = huggingface_hub.try_to_load_from_cache(REPOSITORY, FILE_NAME, revision=REVISION)
    if isinstance(cached, str) and _is_whole(Path(cached)):
        return Path(cached)
    try:
        path = _download(progress, again=isinstance(cached, str))
    except Exception as error:  # the client raises errors of its own and of its HTTP library
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot download the guide's weights: {reason}") from error
    if not _is_whole(path):
        raise InputError("the guide's weights arrived damaged: try `pitviper download` again")
    return path


def _download(progress: Progress | None, again: bool) -> Path:
    import huggingface_hub
    from tqdm import tqdm

    class Reporting(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, name: str = "", **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": False, "file": io.StringIO()})

        def display(self, *_: Any, **__: Any) -> None:
            if progress:
                progress(int(self.n))

    _ask_first(huggingface_hub.hf_hub_url(REPOSITORY, FILE_NAME, revision=REVISION))
    bar = Reporting if progress else None
    return Path(
        huggingface_hub.hf_hub_download(REPOSITORY, FILE_NAME, revision=REVISION, force_download=again, tqdm_class=bar)
    )


def _ask_first(url: str) -> None:
    """Fail within seconds if there is no network: the client retries for long, and a name lookup may hang."""
    import huggingface_hub

    answer = Future[object]()

    def ask() -> None:
        try:
            answer.set_result(huggingface_hub.get_hf_file_metadata(url, timeout=ANSWER_SECONDS))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer.result(ANSWER_SECONDS)
    except TimeoutError as error:
        raise TimeoutError(f"no answer within {ANSWER_SECONDS} seconds") from error


def _is_whole(path: Path) -> bool:
    status = path.stat()
    return status.st_size == BYTES and _digest(path, status.st_mtime_ns, status.st_ino) == SHA256


@cache
def _digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
