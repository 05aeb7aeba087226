"""From matrix files to result files: the work of `connectome-graph`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from connectome_runtime.errors import InputError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.classifier import Diagnosis, classify
from connectome_runtime.inference.devices import choose
from connectome_runtime.inference.gtg import GraphTreeGen
from connectome_runtime.io.atomic import atomic_file, atomic_folder, write_text
from connectome_runtime.io.matrices import (
    SUFFIXES,
    TEXT_SUFFIXES,
    Matrices,
    read_all,
    split_key,
    write_matrices,
)
from connectome_runtime.io.tables import format_table

MATRICES, CLASSES = "matrices.npy", "classes.tsv"
FILES = (MATRICES, CLASSES, "embeddings.npy", "metrics.tsv", "unusual.tsv", "residuals.svg")


@dataclass
class _Results:
    """Gathered first, so that an error leaves nothing half written."""

    names: list[str]  # of the graphs
    writers: dict[str, Callable[[Path], None]] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)
    conversion: float = 1.0  # from the units of the results to the model's

    def add_table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.writers[name] = partial(write_text, text=format_table(["matrix", *header], rows))

    def add_classes(self, diagnosis: Diagnosis) -> None:
        rows = zip(self.names, diagnosis.predicted, *diagnosis.probabilities.T, strict=True)
        self.add_table(CLASSES, ["predicted", *(f"p_{name}" for name in diagnosis.classes)], rows)
        counts = sorted(Counter(diagnosis.predicted).items())
        self.summary.append("Classes: " + ", ".join(f"{count} {name}" for name, count in counts))


@dataclass(frozen=True)
class GraphJob:
    """The fields are the command's options."""

    matrices: Sequence[Path]
    output: Path
    bundle: Path | None = None
    score: bool = False
    against: Path | None = None
    residuals: bool = False
    unusual: bool = False
    no_model: bool = False
    device: str = "auto"

    def run(self) -> list[str]:
        """Write the results, and return the lines of a summary."""
        self._spare_inputs()
        compares = bool(self.score or self.against or self.residuals)
        bundle = None if self.no_model else Bundle.load(self.bundle)
        needs_gtg = compares or self.unusual
        classifies = bundle is not None and "classifier" in bundle and not needs_gtg
        given, names = read_all(self.matrices, missing=classifies)
        truth = read_all([self.against])[0] if self.against else None
        results, model = _Results(names), None
        if bundle:
            runner = choose(self.device, bundle, scans=False).runner
            if "classifier" in bundle:
                regions = bundle["classifier"].metadata["regions"]
                ordered = given.in_order(regions, self.matrices[0])
                results.add_classes(classify(ordered.weights, bundle, runner, ordered.regions))
                if classifies and "gtg" not in bundle:
                    return self._write(results)
                if classifies and np.isnan(given.weights).any():
                    results.summary.append("Some edges are NaN, so nothing was reconstructed")
                    return self._write(results)
            model = GraphTreeGen.load(bundle, runner)
        if compares and truth is None and (model is None or model.specification.translates):
            raise InputError("name the true matrices with --against")
        if self.unusual and model is None:
            raise InputError("--unusual needs a model; leave out --no-model")

        made = self._apply(model, given, results) if model else given
        weights = made.weights if given.stacked else made.weights[0]
        results.writers[MATRICES] = partial(write_matrices, weights=weights, regions=made.regions)
        if compares:
            self._compare(made, truth or given, model, results)
        return self._write(results)

    def _apply(self, model: GraphTreeGen, given: Matrices, results: _Results) -> Matrices:
        """Results come in the order of the user's regions, whatever the model's."""
        specification = model.specification
        ordered = given.in_order(specification.regions, self.matrices[0])
        output = model.apply(ordered.weights)
        if converted := np.count_nonzero(output.conversions != 1):
            results.summary.append(
                f"{converted} of {len(results.names)} matrices are on another scale than the model"
                " was trained on, and were rescaled for it. If they hold another measure, train a"
                " model on that"
            )
        if specification.classes and CLASSES not in results.writers:
            results.add_classes(model.classify(output.embeddings))
        if self.unusual:
            _add_unusual(model, ordered, results)
        if specification.translates:
            made = Matrices(output.matrices, given.regions and specification.target_regions)
            embeddings = output.embeddings
        else:
            results.conversion = float(np.median(output.conversions))
            made = Matrices(output.matrices, ordered.regions).in_order(given.regions, "the result")
            embeddings = output.embeddings[:, ordered.order_of(given.regions, "the result")]
        results.writers["embeddings.npy"] = partial(_write_array, array=embeddings)
        return made

    def _compare(
        self, made: Matrices, truth: Matrices, model: GraphTreeGen | None, results: _Results
    ) -> None:
        if truth.weights.shape != made.weights.shape:
            raise InputError(
                f"{self.against} has shape {list(truth.weights.shape)}, but the result has"
                f" {list(made.weights.shape)}"
            )
        true = truth.in_order(made.regions, self.against).weights
        if self.residuals:
            from connectome_runtime.report.residuals import residual_maps

            picture = residual_maps(made.weights, true, results.names)
            results.writers["residuals.svg"] = partial(write_text, text=picture)
        if self.score or self.against:
            from connectome_runtime.analysis.metrics import METRICS, score_each

            guesses = {"result": made.weights}
            if model:
                regions = model.specification.target_regions
                mean = Matrices(model.arrays["mean_target"][None] / results.conversion, regions)
                guesses["training mean"] = mean.in_order(made.regions, "the model").weights
            scores = score_each(guesses, true)
            rows = zip(results.names, *scores["result"].values(), strict=True)
            results.add_table("metrics.tsv", METRICS, rows)
            results.summary.append(" " * 13 + "".join(f"{name:>10}" for name in METRICS))
            for name, found in scores.items():
                means = "".join(f"{values.mean():10.3g}" for values in found.values())
                results.summary.append(f"{name:13}{means}")

    def _names_file(self) -> bool:
        return self.output.suffix.lower() in SUFFIXES and not self.output.is_dir()

    def _beside(self, name: str) -> Path:
        return self.output.with_name(f"{self.output.stem}.{name}")

    def _spare_inputs(self) -> None:
        outputs = [self.output, *(map(self._beside, FILES) if self._names_file() else ())]
        taken = {path.resolve() for path in outputs}
        for given in filter(None, (*self.matrices, self.against)):
            path = split_key(given)[0].resolve()
            is_inside = (
                path.is_dir() and self._names_file() and self.output.resolve().parent == path
            )
            if is_inside or taken & {path, path.parent}:
                raise InputError(f"writing {self.output} would disturb {given}; choose another -o")

    def _write(self, results: _Results) -> list[str]:
        writers = results.writers
        if not self._names_file():
            with atomic_folder(self.output, replaces=FILES) as folder:
                for name, write in writers.items():
                    write(folder / name)
            return [*results.summary, f"Wrote {', '.join(sorted(writers))} to {self.output}"]
        is_text = self.output.suffix.lower() in TEXT_SUFFIXES
        if is_text and CLASSES in writers and (len(results.names) > 1 or MATRICES not in writers):
            writers.pop(MATRICES, None)  # a text file cannot hold a stack, so it is for the classes
            paths = {self.output: writers.pop(CLASSES)}
        else:
            paths = {self.output: writers.pop(MATRICES)} if MATRICES in writers else {}
        paths |= {self._beside(name): write for name, write in writers.items()}
        for path, write in paths.items():
            write(path)
        return [*results.summary, f"Wrote {', '.join(map(str, paths))}"]


def _add_unusual(model: GraphTreeGen, given: Matrices, results: _Results) -> None:
    regions = given.regions or model.specification.regions or range(1, given.weights.shape[1] + 1)
    rows = []
    for name, graph in zip(results.names, given.weights, strict=True):
        review = model.review(graph)
        rows += [(name, regions[index], review.scores[index]) for index in review.unusual]
    results.add_table("unusual.tsv", ["region", "score"], rows)
    results.summary.append(f"Matrices with unusual regions: {len({row[0] for row in rows})}")


def _write_array(path: Path, array: np.ndarray) -> None:
    with atomic_file(path) as file:
        np.save(file, array)
