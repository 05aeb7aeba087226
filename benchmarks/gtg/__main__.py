"""GraphTreeGen on the heldout splits, beside the training mean and ridge.

`python -m benchmarks.gtg [SECTION...]` takes about ten CPU minutes. `lesions` also needs the
work folder of `connectome_training.shipped`, and builds it if it is not there.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.stats import binomtest

from benchmarks.common import table
from benchmarks.gtg import baselines, cost, tasks
from connectome_runtime.analysis.classification import logistic, scores, standardised
from connectome_runtime.analysis.edges import to_edges
from connectome_runtime.analysis.metrics import METRICS, score
from connectome_training.gtg.config import PRESETS
from connectome_training.gtg.model import Networks
from connectome_training.gtg.train import train

SIMPLE = {"Training mean": baselines.mean, "Ridge": baselines.ridge}
PUBLISHED = {
    "self": (0.0081, 0.0106, 0.089, 0.0035, 0.0021, 0.0007, 0.0018, 0.0029, 0.0154, 1.58),
    "supervised": (0.5719, 0.0108, 0.0905, 0.027, 0.1, 0.0077, 0.0587, 0.0232, 0.3418, 109.42),
}


def gtg(preset="edge", subtrees=15, **changes):
    settings = replace(PRESETS[preset], **changes)
    settings = replace(settings, subtrees=replace(settings.subtrees, count=subtrees))

    def method(task):
        model = Networks.restore(train(task.train, settings)).in_pytorch()
        return model.apply(task.heldout.source).matrices

    return method


def ten_metrics(title, task, methods, published=None):
    def rows():
        if published:
            yield "Published", *published
        for name, method in methods.items():
            runs = method if isinstance(method, list) else [method]
            found = np.array([list(score(run(task), task.heldout.wanted).values()) for run in runs])
            errors = found[:, 0].mean(1)
            spread = f" ± {errors.std():.2g}" if runs[1:] else ""
            yield name, f"{errors.mean():.4g}{spread}", *found.mean((0, 2))[1:]

    table([title, *METRICS], rows())


def mae(method, task):
    return float(np.abs(to_edges(method(task) - task.heldout.wanted)).mean())


def reconstruction():
    methods = SIMPLE | {
        "PCA, 16 a graph": baselines.pca,
        "PCA, 16 a node": baselines.row_autoencoder,
        "VGAE": baselines.vgae,
        "`paper`, 4 seeds": [gtg("paper", seed=seed) for seed in range(4)],
        "`edge`": gtg(),
    }
    task = tasks.load("abide_morph35", "view0", only="ASD")
    ten_metrics("ABIDE view0", task, methods, PUBLISHED["self"])


def ablations():
    methods = SIMPLE | {"`edge`, linear paths alone": gtg(epochs=0), "`paper`, whole": gtg("paper")}
    for preset in PRESETS:
        methods |= {
            f"`{preset}`, no structure branch": gtg(preset, structure_branch=False),
            f"`{preset}`, no weight branch": gtg(preset, weight_branch=False),
            **{f"`{preset}`, {count} subtrees": gtg(preset, count) for count in (10, 20)},
        }
    ten_metrics("ABIDE view0", tasks.load("abide_morph35", "view0", only="ASD"), methods)


def translation():
    task = tasks.load("abide_morph35", "view0", "view2", only="ASD")
    methods = SIMPLE | {"VGAE": baselines.vgae, "`paper`": gtg("paper"), "`edge`": gtg()}
    ten_metrics("ABIDE view0 to view2", task, methods, PUBLISHED["supervised"])
    ten_metrics("34 to 74 regions", tasks.super_resolution(), SIMPLE | {"`edge`": gtg()})
    task = tasks.load("lausanne_scz83", "sc", "fc")
    ten_metrics("Lausanne, structure to function", task, SIMPLE | {"`edge`": gtg()})


def atlases():
    sets = {
        "skoch_aal90": tasks.load("skoch_aal90", "sc"),
        "hnu1_retest70, log(1 + count)": tasks.load("hnu1_retest70", "sc", transform=np.log1p),
        "lausanne_scz83 fc": tasks.load("lausanne_scz83", "fc"),
        "barcelona_ms76 gm": tasks.load("barcelona_ms76", "gm"),
        "ucla_autism264": tasks.load("ucla_autism264", "sc"),
    }
    methods = SIMPLE | {
        "PCA, 16 a node": baselines.row_autoencoder,
        "Linear paths alone": gtg(epochs=0),
        "`edge`": gtg(),
    }
    rows = (
        (name, *(mae(method, task) / mae(baselines.median, task) for method in methods.values()))
        for name, task in sets.items()
    )
    table(["MAE as a share of the training median's", *methods], rows)


def classification():
    task = tasks.load("abide_morph35", "view0", labelled=True)
    known, truth = task.train.labels, task.heldout.labels
    model = Networks.restore(train(task.train)).in_pytorch()
    edges = to_edges(np.concatenate([task.train.source, task.heldout.source]))
    seen = np.arange(len(edges)) < len(known)
    features = standardised(edges, seen)
    predictions = {
        "Largest group": np.full(len(truth), max(set(known), key=list(known).count)),
        "Logistic regression on edges": logistic(features[seen], known, features[~seen]),
        "`edge`, frozen encoder": model.classify(model.embed(task.heldout.source)).predicted,
    }
    shuffled = np.random.default_rng(0).permuted(np.tile(truth, (9999, 1)), axis=1)

    def row(name, predicted):
        right, found = int(np.sum(predicted == truth)), scores(truth, predicted)
        low, high = binomtest(right, len(truth)).proportion_ci(method="wilson")
        p = (1 + np.sum((shuffled == predicted).sum(1) >= right)) / (1 + len(shuffled))
        return name, found.accuracy, f"{low:.2f} to {high:.2f}", found.precision, found.recall, p

    header = [f"ASD or not, {len(truth)} people", "Accuracy", "95% interval", "Precision", "Recall"]
    table([*header, "Permutation p"], (row(*item) for item in predictions.items()))


def costs():
    abide = tasks.load("abide_morph35", "view0", only="ASD").train.source
    jobs = {
        "ABIDE view0, 124 graphs": (abide,),
        "The same, 10 subtrees": (abide, "--subtrees", "10"),
        "The same, 20 subtrees": (abide, "--subtrees", "20"),
        "The same, `paper`": (abide, "--preset", "paper"),
        "ucla_autism264, 75 graphs": (tasks.load("ucla_autism264", "sc").train.source,),
        "1,000 nodes, 20 simulated graphs": (tasks.simulated(20, 1000),),
    }
    header = ["`connectome-train gtg`", "CPU seconds", "Without imports", "MB above imports"]
    rows = ((name, *map(round, cost.measure(*job))) for name, job in jobs.items())
    table(header, rows)


def lesions():
    from benchmarks.gtg.lesions import report

    report()


SECTIONS = (reconstruction, ablations, translation, atlases, classification, costs, lesions)

if __name__ == "__main__":
    by_name = {section.__name__: section for section in SECTIONS}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"no section {unknown.pop()}; there are {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
