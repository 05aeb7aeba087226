"""Do the unusual regions find simulated lesions in real heads that the model has not seen?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import SHARED, table
from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.imaging.measure import Settings, measure
from connectome_runtime.imaging.regions import parcellate
from connectome_runtime.imaging.tracking import track
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.diffuser import generate_from
from connectome_runtime.inference.features import model_inputs
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.unusual import shortfall
from connectome_runtime.io.scans import read_scan
from connectome_runtime.simulation import lesions
from connectome_training import shipped
from connectome_training.gtg.model import Networks
from connectome_training.gtg.norms import calibrate
from connectome_training.gtg.train import train
from connectome_training.splits import cross_validation

BALL_MM = (15, 20, 25, 30)
DAMAGED, SPARED = 0.7, 0.9  # a region keeps less, or more, than this share of its strength
FOLDS = 3


@dataclass(frozen=True, eq=False)
class Case:
    person: str
    lesion: str  # its kind, or "" for the scan as it is
    inputs: dict[str, np.ndarray]  # for ConnectomeDiffuser
    kept: np.ndarray  # [90], the share of each region's measured strength that the lesion left


def simulate(seed: int = 0) -> Iterator[Case]:
    """Every scan intact, and each person's first scan with each lesion."""
    rng, seen = np.random.default_rng(seed), set()
    for source in shipped.sources(SHARED / "scans"):
        scan = read_scan(source.path, source.options)
        intact = measure(scan)
        yield Case(source.person, "", model_inputs(intact), np.ones(90))
        if source.person in seen:
            continue
        seen.add(source.person)
        # Between a region's centre and the middle of the brain lies its white matter.
        centres = 0.8 * rng.choice(aal90().centres, len(BALL_MM), replace=False)
        damage = [("ball", lesions.ball(*ball)) for ball in zip(centres, BALL_MM, strict=True)]
        damage += [("callosum", lesions.callosum()), ("leucotomy", lesions.leucotomy())]
        for kind, lesion in damage:
            tissue = lesions.damaged(intact.tissue, intact.warp, lesion)
            tracts = track(tissue, intact.warp, aal90(), Settings().seeds)
            regions = parcellate(tissue, intact.warp, aal90(), scan.grid)
            found = replace(intact, tissue=tissue, regions=regions, tracts=tracts)
            kept = (tracts.weights.sum(1) + 1) / (intact.tracts.weights.sum(1) + 1)
            yield Case(source.person, kind, model_inputs(found), kept)


def report():
    cohort, trained, _ = shipped.train_diffuser(SHARED / "scans", shipped.WORK)
    compare(shipped.healthy_graphs(cohort, trained.checkpoint), list(simulate()), Bundle.load())


def compare(healthy, cases, bundle):
    """Every method learns what is healthy from other people than those it is tested on."""
    runner = CpuRunner()
    graphs = np.array([generate_from(case.inputs, bundle, runner).weights for case in cases])
    people, kept = np.array([case.person for case in cases]), np.array([c.kept for c in cases])
    scores, flags = {}, {}
    for split in cross_validation(healthy.people, FOLDS):
        tested = np.isin(people, healthy.people[split.test])
        for name, (found, threshold) in _methods(healthy[split.train], graphs[tested]):
            scores.setdefault(name, np.full(kept.shape, np.nan))[tested] = found
            flags.setdefault(name, np.zeros(kept.shape, bool))[tested] = found > threshold

    kind, damaged = np.array([case.lesion for case in cases]), kept < DAMAGED
    clear = damaged | (kept > SPARED)
    groups = {k: (kind == k) & damaged.any(1) for k in ("ball", "callosum", "leucotomy")}

    def row(name):
        hits, alarms = (flags[name] & damaged).any(1), flags[name][kind == ""].any(1)
        return (
            name,
            roc_auc_score(damaged[clear], scores[name][clear]),
            *(f"{hits[group].sum()} of {group.sum()}" for group in groups.values()),
            f"{flags[name][damaged].mean():.0%}",
            f"{flags[name][(kept > SPARED) & (kind != '')[:, None]].mean():.1%}",
            f"{alarms.sum()} of {len(alarms)}",
        )

    header = ["Simulated lesions", "AUC by region", "Balls found", "Callosal cuts", "Frontal cuts"]
    header += ["Damaged regions flagged", "Spared regions flagged", "Intact scans flagged"]
    table(header, map(row, scores))


def _methods(healthy, graphs):
    """Each method's name, its scores [n, 90] and its threshold."""
    model = Networks.restore(train(healthy)).in_pytorch()
    unit = model.specification.unit

    def weakness(some, usual):
        return np.log1p(usual.sum(-1)) - np.log1p(some.sum(-1))

    def error(some, _):
        return np.abs(model.apply(some).matrices - some).sum(-1) / (some.sum(-1) + 1)

    statistics = {
        "z-score of strength against the mean": weakness,
        "Shortfall against the mean": lambda some, usual: shortfall(some, usual, unit),
        "Plain reconstruction error": error,
    }
    for name, statistic in statistics.items():
        owners = (healthy.people == person for person in set(healthy.people))
        unseen = [statistic(healthy.source[own], healthy.source[~own].mean(0)) for own in owners]
        centre, spread, threshold = calibrate(np.concatenate(unseen))
        yield name, ((statistic(graphs, healthy.source.mean(0)) - centre) / spread, threshold)
    reviewed = np.array([model.review(graph).scores for graph in graphs])
    yield "Unusual regions", (reviewed, model.arrays["healthy_threshold"])
