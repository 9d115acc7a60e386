"""The one rule for writing files and folders.

- An output that exists is refused, unless it is to be overwritten. An input is never an output.
- One run at a time holds a name. The claim is a lock of the operating system's, so it ends with the process.
- A run writes a draft, which takes the output's place only if the run succeeds.
- Pipes and devices are written directly.
"""

import os
import re
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Self, TypeVar

from pitviper.errors import InputError, warn

HIDDEN = ".pitviper-"
"""The start of the names of locks and drafts. The next run clears those that a killed one left."""
RETRY_SECONDS = (0.01, 0.05, 0.1, 0.2, 0.4, 0.8)

Claimed = TypeVar("Claimed")


class Taken(InputError):
    """The output exists, or another run is writing it."""


class OutputFile:
    """A claim on a file's name, from now until the `with` block ends. Write to `draft`.

    Args:
        overwrite: Replace a file that exists.
        inputs: Files that it must not be.
        growing: What is written counts even if the run fails or is killed. The draft is then the output itself,
            or NAME.partial.SUFFIX beside a file that is being overwritten.
    """

    def __init__(
        self, path: Path, *, overwrite: bool = False, inputs: Iterable[Path] = (), growing: bool = False
    ) -> None:
        self.path = self.draft = path
        self._growing = growing
        with ExitStack() as stack, _refused_if_unwritable(path):
            check_distinct([path], inputs)
            self._direct = _is_stream(path)
            self._place = Path(os.path.realpath(path)) if path.is_symlink() else path
            if not self._direct:
                stack.enter_context(_locked(_hidden(self._place, ".lock"), path))
                check_replaceable([path], overwrite)
                if path.exists():
                    path.open("ab").close()  # a folder or a read-only file is refused
                if not growing:
                    self.draft = _hidden(self._place, f".draft{path.suffix}")
                    stack.callback(self.draft.unlink, missing_ok=True)
                    self.draft.unlink(missing_ok=True)
                elif path.exists():
                    self.draft = stack.enter_context(self._beside("partial", growing=True)).path
            self._claim = stack.pop_all()

    def _beside(self, kind: str, growing: bool = False) -> "OutputFile":
        place = self._place.with_suffix(self.path.suffix)
        return claim_numbered(place, kind, place.suffix, lambda name: OutputFile(name, growing=growing), place.parent)

    def spare_earlier(self, kind: str) -> None:
        """If a file would be overwritten, keep it after all: this output becomes NAME.KIND.SUFFIX beside it."""
        if not self._direct and self.path.exists():
            self.path = self._place = self._claim.enter_context(self._beside(kind, growing=True)).path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._claim, _named_in_errors(self.draft, self.path):
            if error and self._growing and not self._direct and self.draft.is_file() and not self.draft.stat().st_size:
                self.draft.resolve().unlink()  # it would only stand in the way of the next try
            if self.draft != self.path and self.draft.exists():
                if error is None:
                    _publish(self.draft, self._place)
                elif self._growing:
                    warn(f"{self.path} is unchanged; what this run wrote is in {self.draft}")
            if isinstance(error, OSError):
                raise error


@contextmanager
def output_folder(
    folder: Path, earlier: Callable[[Path], Iterable[Path]], *, overwrite: bool = False, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Claim a folder, and give a draft to fill. The draft's files are moved in if the block succeeds.

    Args:
        earlier: Lists the files of an earlier output of this kind. No other file is ever replaced or deleted.
        overwrite: Replace those files.
        inputs: Files that must not be among them.
    """
    with claim_folder(folder):
        files = [file for file in earlier(folder) if file.is_file()]
        check_distinct(files, inputs)
        check_replaceable(files, overwrite)
        with draft_folder(folder, files) as draft:
            yield draft


@contextmanager
def draft_folder(folder: Path, earlier: list[Path]) -> Iterator[Path]:
    """Within a folder that is claimed already. A draft that stays empty replaces nothing."""
    draft, stale = folder / f"{HIDDEN}draft", set(earlier)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with _named_in_errors(draft, folder):
            draft.mkdir()
            yield draft
            if any(draft.iterdir()):
                _merge(draft, folder, stale)
                for file in stale:
                    file.unlink(missing_ok=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _merge(draft: Path, folder: Path, stale: set[Path]) -> None:
    """Move a draft's files in. Those that they replace leave `stale`; any other file in the way keeps its name."""
    for entry in sorted(draft.iterdir()):
        place = folder / entry.name
        if entry.is_dir() and place.is_dir():
            _merge(entry, place, stale)
            continue
        while os.path.lexists(place) and place not in stale:
            place = place.with_stem(f"{place.stem}_")
        replace(entry, place)
        stale.discard(place)


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Make a folder, and keep other runs out of it. A new one that stays empty is removed again."""
    new = not folder.exists()
    make_folder(folder)
    try:
        with _locked(folder / f"{HIDDEN}lock", folder):
            yield
    finally:
        if new:
            with suppress(OSError):
                folder.rmdir()


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error


def claim_numbered(
    source: Path, kind: str, suffix: str, claim: Callable[[Path], Claimed], folder: Path = Path()
) -> Claimed:
    """Claim a default name: SOURCE.KIND.SUFFIX, or else SOURCE.KIND-2.SUFFIX and so on.

    Two cameras both make DJI_0001.MP4. The newest output has the highest number, even if older ones were deleted.
    """
    name = f"{named(source).stem}.{kind}"
    shape = re.compile(f"{re.escape(name)}(?:-([0-9]{{1,9}}))?{re.escape(suffix)}", re.IGNORECASE)
    numbers = [int(found[1] or 1) for path in folder.glob("*") if (found := shape.fullmatch(path.name))]
    for number in count(max(numbers, default=0) + 1):
        with suppress(Taken):
            return claim(folder / (f"{name}{suffix}" if number == 1 else f"{name}-{number}{suffix}"))
    raise AssertionError("the numbers do not end")


def named(path: Path) -> Path:
    """Absolute, and ending in a name. A link keeps its own."""
    return path.resolve() if path.name in ("", "..") else path.absolute()


def check_replaceable(outputs: list[Path], overwrite: bool) -> None:
    for path in outputs:
        if path.is_file() and not overwrite:
            raise Taken(f"{path} exists: choose another output, or replace it with --overwrite")


def check_distinct(outputs: list[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs, under any name."""
    existing = {_identity(path): path for path in outputs if os.path.isfile(path)}  # noqa: PTH113, it never raises
    for path in inputs if existing else ():  # listing the inputs can be slow
        if path.exists() and _identity(path) in existing:
            raise InputError(f"{existing[_identity(path)]} would overwrite the input {path}")


def check_outputs(outputs: list[Path], inputs: Iterable[Path]) -> None:
    """For state that `write_whole` will save: refuse a file that is an input, or that cannot be written."""
    check_distinct(outputs, inputs)
    for path in outputs:
        with OutputFile(path, overwrite=True):
            pass


def write_whole(path: Path, content: bytes) -> None:
    """For state that is saved again and again. Whenever the process stops, the file is the old one or the new."""
    draft = _hidden(path, ".draft")
    try:
        with _named_in_errors(draft, path):
            draft.write_bytes(content)
            _publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def replace(source: Path, target: Path) -> None:
    """Rename in one step. On Windows that fails for a moment while a virus scanner holds the new file."""
    for pause in RETRY_SECONDS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def _publish(draft: Path, place: Path) -> None:
    with draft.open("ab") as stream:
        os.fsync(stream.fileno())
    with suppress(OSError):  # there may be no earlier file, and a memory card has no permissions
        shutil.copymode(place, draft)
    replace(draft, place)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or a file that the shell has opened for us."""
    inherited = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/self)/fd/[0-9]+", str(path))
    return bool(inherited) or (path.exists() and not path.is_file() and not path.is_dir())


def _hidden(path: Path, suffix: str) -> Path:
    """A short name beside `path`, which is the same for names that differ only in letter case."""
    return path.parent / f"{HIDDEN}{zlib.crc32(os.fsencode(path.name.casefold())):08x}{suffix}"


@contextmanager
def _locked(lock: Path, output: Path) -> Iterator[None]:
    with _refused_if_unwritable(output):
        descriptor = _lock(lock)
    if descriptor is None:
        raise Taken(f"{output} is being written by another run")
    try:
        yield
    finally:
        if sys.platform == "win32":  # it cannot delete an open file
            os.close(descriptor)
        with suppress(OSError):
            lock.unlink()
        if sys.platform != "win32":  # the lock is held until its file is gone
            os.close(descriptor)


def _lock(path: Path) -> int | None:
    """Open a lock file. None if another run holds it."""
    if sys.platform == "win32":
        try:
            path.unlink(missing_ok=True)  # Windows refuses while a living process has it open
            return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        except (PermissionError, FileExistsError):
            if path.exists():
                return None
            raise
    import fcntl

    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        except OSError:  # some network drives have no locks
            return descriptor
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)  # its last holder removed it meanwhile


@contextmanager
def _refused_if_unwritable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"cannot write {path}: {reason}") from error


@contextmanager
def _named_in_errors(draft: Path, path: Path) -> Iterator[None]:
    """A failure to write the draft is told with the name that the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or str(draft) in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
