"""Time of `pitviper eval` to score one tracker's results, start-up included, and with ten copies of each sequence.

python benchmarks/scoring.py UAV123_10fps/ results/AutoTrack/
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation.results import find_result_sets

ROUNDS = 5


def seconds(*arguments: object) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pitviper", *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return median(times)


def copy(benchmark: Path, results: Path, count: int, out: Path) -> None:
    """For the layouts of UAV123."""
    sequences = open_benchmark(benchmark).sequences
    (result_set,) = find_result_sets(results, [one.name for one in sequences])
    truths = out / "anno" / sequences[0].file.parent.name
    for folder in (truths / "att", out / "results"):
        folder.mkdir(parents=True)
    for sequence in sequences:
        (result,) = result_set.files[sequence.name]
        for name in (f"copy{index}{sequence.name}" for index in range(count)):
            shutil.copyfile(sequence.file, truths / f"{name}.txt")
            shutil.copyfile(sequence.file.parent / "att" / sequence.file.name, truths / f"att/{name}.txt")
            shutil.copyfile(result, out / f"results/{name}{result.suffix}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    print(f"start-up: {seconds('--version'):.2f} s")
    print(f"as it is: {seconds('eval', arguments.benchmark, '--compare', arguments.results):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        copy(arguments.benchmark, arguments.results, 10, Path(scratch))
        print(f"ten times: {seconds('eval', scratch, '--compare', Path(scratch, 'results')):.2f} s")


if __name__ == "__main__":
    main()
