"""From a cohort's files to cached training examples."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

import connectome_runtime
from connectome_runtime.errors import InputError
from connectome_runtime.imaging.measure import Population, measure
from connectome_runtime.io.atomic import atomic_file
from connectome_runtime.io.scans import file_hash, read_scan
from connectome_runtime.quality.verdict import Verdict, assess, screen
from connectome_training.data.example import Example, load_examples, save_examples
from connectome_training.data.pairs import Head, real_pairs, variant_pairs
from connectome_training.data.population import average
from connectome_training.data.sources import Source
from connectome_training.run import Run, fingerprint

VARIANTS_IN_ALL = 320
MOST_VARIANTS = 36  # of one person
LEAST_AGREEMENT = 0.45  # two different people's matrices correlate at about 0.65
POPULATION_PEOPLE = 32  # more would barely change the mean field


@dataclass(frozen=True, eq=False)
class Cohort:
    examples: list[Example]
    fields: dict[str, np.ndarray]  # mean tensors in template space, by person
    identity: str  # changes when any example would

    def population(self, without: Collection[str] = ()) -> Population:
        return average(found for person, found in self.fields.items() if person not in without)


def build(
    sources: Sequence[Source],
    folder: Path,
    variants: int | None = None,
    seed: int = 0,
    run: Run | None = None,
) -> Cohort:
    """The examples of these scans, from the cache in `folder` where it has them.

    `variants` is the number of simulated heads for each person; by default the fewer people, the
    more of them.
    """
    run, scans_of = run or Run(), Counter(source.person for source in sources)
    if variants is None:
        variants = min(MOST_VARIANTS, math.ceil(VARIANTS_IN_ALL / len(scans_of)))
    contents = {source: _content(source) for source in sources}
    _refuse_twins(contents)
    keys = {source: fingerprint(code_version(), content) for source, content in contents.items()}

    def field_file(source: Source) -> Path:
        path = folder / f"{keys[source]}.npy"
        if not path.exists():
            found = _head(source).field()
            with atomic_file(path) as file:
                np.save(file, found)
        return path

    lenders = [s for s in sources if s.person in sorted(scans_of)[:POPULATION_PEOPLE]]
    files = _for_each(field_file, lenders, run, "directions")
    fields = {
        person: average(np.load(path) for s, path in files.items() if s.person == person)[1]
        for person in sorted({source.person for source in lenders})
    }
    lent = sorted((source.person, keys[source]) for source in lenders)

    def example_file(source: Source) -> Path:
        place = [s for s in sources if s.person == source.person].index(source)
        count = math.ceil(variants / scans_of[source.person])
        numbers = range(1 + place * count, 1 + (place + 1) * count)
        about = (
            source.name,
            source.person,
            source.reference,
            source.reference_in_mm3,
            variants,
            numbers,
            seed,
        )
        path = folder / f"{fingerprint(keys[source], lent, *about)}.npz"
        if not path.exists():
            rng = np.random.default_rng([seed, int(contents[source], 16)])
            others = {person: found for person, found in fields.items() if person != source.person}
            save_examples(
                path, list(_pairs(_head(source), 1 + variants // 4, numbers, others, rng))
            )
        return path

    files = _for_each(example_file, sources, run, "examples")
    # Simulated damage would contradict a diagnosis, so damaged copies carry none.
    examples = [
        replace(example, diagnosis="" if example.lesion else source.diagnosis)
        for source, path in files.items()
        for example in load_examples(path)
    ]
    return Cohort(examples, fields, fingerprint([(p.name, s.diagnosis) for s, p in files.items()]))


@cache
def code_version() -> str:
    """A hash of the code that makes examples, so that no cache outlives a change to it."""
    runtime = Path(connectome_runtime.__file__).parent
    folders = (runtime / "imaging", runtime / "simulation", Path(__file__).parent)
    paths = [path for folder in folders for path in sorted(folder.glob("*.py"))]
    return fingerprint(*map(file_hash, [*paths, runtime / "inference" / "features.py"]))


def _pairs(
    head: Head, rescans: int, variants: range, fields: dict, rng: np.random.Generator
) -> Iterator[Example]:
    yield from real_pairs(head, rescans, fields, rng)
    for variant in variants:
        yield from variant_pairs(head, variant, fields, rng)


def _head(source: Source) -> Head:
    scan = read_scan(source.path, source.options)
    _require_quality(source, screen(scan))
    found = measure(scan)
    _require_quality(source, assess(scan, found, scan.frame))
    return Head(source.person, source.name, scan, found, _reference(source, found.tracts.weights))


def _require_quality(source: Source, verdict: Verdict) -> None:
    if verdict.failures:
        raise InputError(
            f"{source.path}: {verdict.failures[0].cause}; correct this scan or leave it out"
        )


def _reference(source: Source, measured: np.ndarray) -> np.ndarray | None:
    """The scan's reference in mm3, unless it is too unlike the scan to be an AAL90 matrix."""
    if source.reference is None or source.reference_in_mm3:
        return source.reference
    scaled = source.reference * (measured.sum() / max(source.reference.sum(), 1e-30))
    agreement = (
        np.corrcoef(np.log1p([scaled.ravel(), measured.ravel()]))[0, 1] if scaled.any() else 0
    )
    if agreement < LEAST_AGREEMENT:
        raise InputError(
            f"{source.path}: its reference hardly resembles its tracts (r = {agreement:.2f});"
            " check that the regions are in AAL order and the weights are streamline counts"
        )
    return scaled


def _content(source: Source) -> str:
    scan = read_scan(source.path, source.options)
    if scan.is_lone_fa:
        raise InputError(
            f"{source.path}: training needs fibre directions, and an FA map has none; put its V1"
            " beside it, or give the raw series"
        )
    return fingerprint(sorted(scan.hashes.items()), source.options.tensor_order)


def _refuse_twins(contents: dict[Source, str]) -> None:
    first: dict[str, Source] = {}
    for source, content in contents.items():
        if (twin := first.setdefault(content, source)) is not source:
            raise InputError(f"{twin.path} and {source.path} are the same scan; give it once")


def _for_each(
    make: Callable[[Source], Path], sources: Sequence[Source], run: Run, what: str
) -> dict[Source, Path]:
    """Each process makes its share, then whatever it cannot see of the others' shares."""
    share = sources[run.rank :: run.processes]
    for source in tqdm(share, what, unit="scan", disable=not run.progress):
        make(source)
    run.share(None)
    return {source: make(source) for source in sources}
