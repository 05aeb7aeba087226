"""`python -m benchmarks.diffuser`. It reuses what rebuilding the bundle left in its work folder."""

from copy import copy
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import click
import numpy as np

from benchmarks.common import SHARED, shared_tool, table
from benchmarks.diffuser import ablations
from benchmarks.diffuser.cases import cases, severed
from benchmarks.diffuser.ridge import ridge
from connectome_runtime.analysis.reliability import icc
from connectome_runtime.inference.diffuser import STEP_CHOICES
from connectome_runtime.inference.features import NODES
from connectome_training import shipped
from connectome_training.diffuser.config import PRESETS
from connectome_training.diffuser.evaluate import HALF_WIDTH, UPPER, calibration, predict
from connectome_training.diffuser.model import ConnectomeDiffuser
from connectome_training.diffuser.train import fit_model, without

score = shared_tool("score")
SCANNED = {"full": "Full scan", "poor": "Six noisy directions", "fa": "FA map alone"}
METHODS = ("Population mean", "`measured.tsv`", "Best blend", "Ridge", "`connectome.tsv`")
DRAWS = 16
MEANS = {row["person"]: score.population_mean(row["person"]) for row in score.manifest()}


def measured(example):
    return example.anatomy[:, :NODES][UPPER]


def reference(example):
    return score.edges(SHARED / "scans" / example.scan / "reference" / "connectome.tsv")


def skill(found, examples):
    """The mean skill of `found` against the references of `examples`."""
    pairs = zip(found, examples, strict=True)
    return float(np.mean([score.skill(f, reference(e), MEANS[e.person]) for f, e in pairs]))


def left_out(models, examples, method):
    """`method(model, examples)` for each person's examples, with the model that never saw them."""
    found = {}
    for person, model in models.items():
        own = [e for e in examples if e.person == person]
        found |= zip(own, method(model, own), strict=True)
    return [found[example] for example in examples]


def skill_rows(tests, drawn, ridges):
    def row(name, case, sources, targets):
        raw = [measured(tests[case][index]) for index in sources]
        means = [MEANS[e.person] for e in targets]
        blend = score.best_blend(raw, [reference(e) for e in targets], means)
        linear, ours = [ridges[case][i] for i in sources], [drawn[case][i].mean for i in sources]
        prior = skill([drawn[case][index].usual for index in sources], targets)
        scores = [skill(means, targets), skill(raw, targets), blend]
        return name, *scores, skill(linear, targets), skill(ours, targets), prior

    full = tests["full"]
    for case, name in SCANNED.items():
        yield row(name, case, range(len(full)), full)
    pairs = [
        (a, b) for a, b in permutations(range(len(full)), 2) if full[a].person == full[b].person
    ]
    name = "Against the same person's other scan"
    yield row(name, "full", [a for a, _ in pairs], [full[b] for _, b in pairs])


def retest_rows(model, training, examples):
    """One model that saw none of these people: two would differ, and so tell people apart."""
    people = np.array([e.person for e in examples])
    references = np.array([reference(e) for e in examples])
    everyone = {}
    for row in score.manifest():
        if row["use"] == "accuracy":
            edges = score.edges(SHARED / "scans" / row["scan"] / "reference" / "connectome.tsv")
            everyone.setdefault(row["person"], []).append(edges > 0)
    common = np.mean([np.mean(scans, axis=0) for scans in everyone.values()], axis=0) > 0.5
    plain = copy(model)
    plain.config = replace(model.config, emphasis=0.0)
    for name, values in {
        "Reference pipeline": references,
        "`measured.tsv`": np.array([measured(e) for e in examples]),
        "Ridge": np.array(ridge(model, training, examples)),
        "`connectome.tsv`": np.array([p.mean for p in predict(model, examples)]),
        "The same without emphasis": np.array([p.mean for p in predict(plain, examples)]),
    }.items():
        likeness = np.corrcoef(values) - 2 * np.eye(len(values))
        same = np.sum(people[likeness.argmax(axis=1)] == people)
        yield name, f"{same} of {len(people)}", float(np.nanmean(icc(values[:, common], people)))


def lesion_rows(tests, drawn, ridges):
    for test, lesion, *edges in severed():
        cut, spared = (which[UPPER] for which in edges)
        for name, values in {
            "`measured.tsv`": lambda case: [measured(e) for e in tests[case]],
            "Ridge": lambda case: ridges[case],
            "`connectome.tsv`": lambda case: [p.mean for p in drawn[case]],
        }.items():
            before, after = np.expm1(values("full")), np.expm1(values(lesion))
            left, kept = (after[:, e].sum(axis=1) / before[:, e].sum(axis=1) for e in (cut, spared))
            yield (
                test,
                name,
                *(f"{x:.0%}" for x in (left.mean(), left.max(), kept.mean(), kept.min())),
            )


def interval_rows(drawn):
    everything = [p for case in SCANNED for p in drawn[case]]
    factors = {
        person: calibration([p for p in everything if p.example.person != person])
        for person in {p.example.person for p in everything}
    }
    for case, name in SCANNED.items():
        raw = np.concatenate([p.deviations() for p in drawn[case]])
        scaled = np.concatenate([p.deviations() / factors[p.example.person] for p in drawn[case]])
        shares = (raw < HALF_WIDTH, scaled < 0.674, scaled < HALF_WIDTH, scaled < 1.96)
        yield name, *(f"{share.mean():.0%}" for share in shares)


def step_rows(models, tests, drawn):
    yield (
        "None: a latent of zeros",
        *(f"{skill([p.undiffused for p in drawn[case]], tests[case]):.3f}" for case in SCANNED),
    )
    for steps in STEP_CHOICES:
        found = {
            case: left_out(models, tests[case], lambda m, own, steps=steps: predict(m, own, steps))
            for case in SCANNED
        }
        yield steps, *(f"{skill([p.mean for p in found[c]], tests[c]):.3f}" for c in SCANNED)


@click.command()
@click.option("--work", type=Path, default=shipped.WORK, show_default=True)
@click.option("--ablations/--no-ablations", "ablate", default=True)
def main(work, ablate):
    cohort, trained, run = shipped.train_diffuser(SHARED / "scans", work)
    folds = zip(shipped.folds(SHARED / "scans"), trained.folds, strict=True)
    models = {person: ConnectomeDiffuser.restore(fold) for (person,), fold in folds}
    tests = cases(cohort, work)

    def fit_ridge(model, own):
        return ridge(model, without(cohort.examples, [own[0].person]), own)

    drawn, ridges = {}, {}
    for case, examples in tests.items():
        draws = DRAWS if case in SCANNED else 0
        drawn[case] = left_out(models, examples, lambda m, own, n=draws: predict(m, own, samples=n))
        ridges[case] = left_out(models, examples, fit_ridge)
    table(("Skill", *METHODS, "The model's own prior"), skill_rows(tests, drawn, ridges))
    columns = ("Cut edges left, mean", "worst", "Other edges left, mean", "worst")
    table(("Lesion", "Matrix", *columns), lesion_rows(tests, drawn, ridges))
    columns = ("90%, uncalibrated", "50%", "90%", "95%")
    table(("Intervals that hold the reference", *columns), interval_rows(drawn))
    table(("Steps", *SCANNED.values()), step_rows(models, tests, drawn))

    people = [e.person for e in tests["full"]]
    repeated = {person for person in people if people.count(person) > 1}
    theirs = {case: [e for e in tests[case] if e.person in repeated] for case in ("full", "poor")}
    training = without(cohort.examples, repeated)
    model = fit_model(training, PRESETS["edge"], run=run, stage="retest")
    columns = ("Nearest scan is the same person's", "Edge ICC")
    table(("Repeated scans", *columns), retest_rows(model, training, theirs["full"]))

    def skills(model):
        return [f"{skill([p.mean for p in predict(model, t)], t):.3f}" for t in theirs.values()]

    if ablate:
        columns = (*map(SCANNED.get, theirs), "Simulated disease, balanced accuracy")
        table(("Ablation", *columns), ablations.rows(cohort.examples, repeated, skills, run))


if __name__ == "__main__":
    main()
