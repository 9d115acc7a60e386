"""Published raw results, scored against what papers print and against the got10k and rgbt toolkits."""

import csv
import importlib.resources
from functools import cache

import numpy as np
import pytest

from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation.conventions import CONVENTIONS
from pitviper.evaluation.results import find_result_sets
from pitviper.evaluation.scoring import score
from pitviper.evaluation.summary import summarise

pytestmark = [pytest.mark.filterwarnings("ignore::pitviper.InputWarning"), pytest.mark.slow]
MEASURES = {"precision": "precision", "mpr": "precision", "norm_precision": "normalised_precision"}


opened = cache(open_benchmark)


@cache
def summary_of(folder, convention=None, results="results"):
    benchmark = opened(folder)
    rule, names = CONVENTIONS[convention or benchmark.convention], [one.name for one in benchmark.sequences]
    scored = {
        one.name: score(benchmark.sequences, one.tracks, rule) for one in find_result_sets(folder / results, names)
    }
    return summarise(benchmark, scored, rule, [])


def value(summary, tracker, measure, attribute=None):
    return (summary.attributes[attribute] if attribute else summary.overall).trackers[tracker].measures[measure].value


def test_each_benchmarks_default_gives_what_papers_print(published):
    with (published / "expected.tsv").open() as stream:
        rows = [row for row in csv.DictReader(stream, delimiter="\t") if row["agrees"] == "yes"]
    assert sum("Table 3" in row["printed_in"] for row in rows) == 44
    for row in rows:
        rounded = row["convention"] if row["convention"].endswith("rounded") else None
        summary = summary_of(published / row["benchmark"].replace("@", "_"), rounded)
        measure, _, attribute = row["measure"].partition(":")
        found = value(summary, row["tracker"], MEASURES.get(measure.partition("@")[0], "success"), attribute)
        assert summary.benchmark == row["benchmark"]
        assert found == pytest.approx(float(row["printed"]), abs=0.0005 + 1e-4), row


@pytest.mark.parametrize("name", ["UAV123", "UAV123_10fps", "UAV20L"])
def test_sequences_start_at_the_toolkits_images(published, name):
    with (published / name / "sequences.tsv").open() as stream:
        expected = {tuple(row) for row in list(csv.reader(stream, delimiter="\t"))[1:]}
    sequences = opened(published / name).sequences
    assert {(s.name, s.source.name, str(s.first + 1), str(s.first + len(s.truth))) for s in sequences} == expected


@pytest.mark.parametrize(("name", "experiment"), [("UAV123_10fps", "ExperimentUAV123"), ("DTB70", "ExperimentDTB70")])
def test_drop_absent_is_got10ks_rule(published, name, experiment):
    theirs = object.__new__(getattr(pytest.importorskip("got10k.experiments"), experiment))  # __init__ wants images
    theirs.nbins_iou, theirs.nbins_ce = 21, 51
    sequences, curves = opened(published / name).sequences, []
    (result_set,) = find_result_sets(published / name / "results/AutoTrack", [one.name for one in sequences])
    for sequence in sequences:
        boxes = result_set.tracks(sequence.name)[0].boxes.copy()
        boxes[0] = sequence.truth[0]
        curves.append(np.concatenate(theirs._calc_curves(*theirs._calc_metrics(boxes, sequence.truth))))
    ours = summary_of(published / name, "drop-absent").overall.trackers["AutoTrack"].curves
    np.testing.assert_allclose(ours["success"] + ours["precision"], np.mean(curves, 0), rtol=0, atol=1e-6)


@pytest.fixture
def rgbt(monkeypatch):
    """The toolkit, in float64. In its own float32, an overlap that equals a threshold may pass it."""
    module = pytest.importorskip("rgbt")
    monkeypatch.setattr(module.utils.load_text, "__defaults__", (np.float64,))
    monkeypatch.setattr(module.utils, "_strict", False)  # a width is x2 - x1, as its README asks for GTOT
    return module


@pytest.mark.parametrize(("tracker", "prefix", "kind"), [("APFNet", "", "corner"), ("ADRNet", "SCA_", "ltwh")])
def test_gtot_rounded_is_rgbts_rule(published, rgbt, tracker, prefix, kind):
    theirs, ours = rgbt.GTOT(), summary_of(published / "GTOT", "gtot-rounded")
    theirs(tracker, str(published / "GTOT/results" / tracker), prefix=prefix, bbox_type=kind)
    found = [value(ours, tracker, measure) for measure in ("precision", "success")]
    assert found == pytest.approx([theirs.MPR(tracker)[0], theirs.MSR(tracker)[0]], abs=1e-6)


def test_rgbt234_is_rgbts_rule(published, rgbt):
    root = published / "RGBT234"
    theirs, ours = rgbt.RGBT234(), summary_of(root)
    theirs.seqs_gt["afterrain"]["visible"] = opened(root).sequences[0].truth  # its copy has a stray first row
    theirs("JMMAC", str(root / "results/JMMAC"), prefix="JMMAC_234_final_")
    found = [value(ours, "JMMAC", measure, "TC") for measure in ("precision", "success")]
    assert found == pytest.approx([theirs.MPR("JMMAC", theirs.TC)[0], theirs.MSR("JMMAC", theirs.TC)[0]], abs=1e-6)


def test_rgbt210_is_rgbts_rule(published, rgbt):
    root = importlib.resources.files("rgbt") / "gt_file/RGBT210"
    results, theirs = published / "RGBT234/results/JMMAC", rgbt.RGBT210()
    ours = summary_of(root, None, results)
    theirs("JMMAC", str(results), prefix="JMMAC_234_final_")
    assert (ours.benchmark, len(ours.overall.sequences)) == ("RGBT210", 210)
    found = [value(ours, "JMMAC", measure, "TC") for measure in ("precision", "success")]
    assert found == pytest.approx([theirs.PR("JMMAC", theirs.TC)[0], theirs.SR("JMMAC", theirs.TC)[0]], abs=1e-6)


def test_lasher_rounded_is_rgbts_rule(published, rgbt):
    theirs, ours = rgbt.LasHeR(), summary_of(published / "LasHeR", "lasher-rounded")
    theirs("APFNet", str(published / "LasHeR/results/APFNet"))
    found = [value(ours, "APFNet", measure, "LI") for measure in ("precision", "success", "normalised_precision")]
    expected = [measure("APFNet", theirs.LI)[0] for measure in (theirs.PR, theirs.SR, theirs.NPR)]
    assert found == pytest.approx(expected, abs=1e-6)
