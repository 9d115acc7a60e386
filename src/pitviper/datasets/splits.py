"""Which sequences of a download are for scoring, and which for training."""

from pathlib import Path

from pitviper.datasets.layouts import Layout
from pitviper.tables import read_text

TEST_LISTS = "testingsetList.txt", "testing_set.txt"


def for_scoring(files: list[Path], root: Path, layout: Layout) -> list[Path]:
    """Those of the sequences' marker files that a list or a folder's name sets apart; or else all."""
    candidates = _listed(files, root), *(_under(files, root, word) for word in layout.test_folders)
    return next(filter(None, candidates), files)


def for_training(files: list[Path], root: Path, layout: Layout) -> list[Path]:
    """Those that nothing marks as being for scoring. None, if the benchmark is all for scoring."""
    if layout.test_folders and (chosen := _under(files, root, "train") or _under(files, root.parent, "train")):
        return chosen
    listed = set(_listed(files, root))
    return [file for file in files if file not in listed] if listed else []


def _listed(files: list[Path], root: Path) -> list[Path]:
    bases = (base for base in files[0].parents if base.is_relative_to(root))
    lists = [base / name for base in bases for name in TEST_LISTS if (base / name).is_file()]
    names = set(read_text(lists[0]).split()) if lists else set()
    return [file for file in files if file.parent.name in names]


def _under(files: list[Path], root: Path, word: str) -> list[Path]:
    return [file for file in files if word in str(file.parent.relative_to(root).parent).lower()]
