"""The whole path of a scan: read, measure, check, generate, write."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connectome_runtime import provenance
from connectome_runtime.errors import InputError
from connectome_runtime.findings import Finding
from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.imaging.measure import Settings, measure, with_atlas
from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.inference import diffuser
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.devices import choose
from connectome_runtime.inference.gtg import GraphTreeGen
from connectome_runtime.io.dicom import NoDiffusionSeries
from connectome_runtime.io.exports import blank_missing
from connectome_runtime.io.outputs import write_result
from connectome_runtime.io.padding import acquired_box, within
from connectome_runtime.io.reporting import write_failure
from connectome_runtime.io.results import Record, as_finding
from connectome_runtime.io.scans import StoredScan, file_hash, input_files, read_scan
from connectome_runtime.io.user_atlas import UserAtlas, read_atlas
from connectome_runtime.io.volumes import Volumes
from connectome_runtime.options import Options
from connectome_runtime.quality.coverage import missing_regions
from connectome_runtime.quality.orientation import corrected
from connectome_runtime.quality.verdict import Verdict, assess, axes_corrected, screen
from connectome_runtime.result import Direct, Result
from connectome_runtime.scan import Scan, Series
from connectome_runtime.timing import Stopwatch


class Pipeline:
    """Turns scans into connectomes. Keep one for many scans, and it stays warm.

    `bundle` is a folder from connectome-export; by default, the shipped one.
    """

    def __init__(
        self, bundle: Path | None = None, device: str = "auto", fp16: bool = False
    ) -> None:
        self.bundle = Bundle.load(bundle)
        self.bundle["diffuser"]  # refuses a bundle that has none
        self.backend = choose(device, self.bundle, fp16=fp16)
        self._gtg = GraphTreeGen.load(self.bundle, self.backend.runner)
        self._gtg.check_reviews(len(aal90().names))

    def run(
        self,
        scan: Path | str | Scan,
        out_dir: Path | str,
        options: Options | None = None,
        source: Mapping[str, Any] | None = None,
        findings: Iterable[Finding] = (),
    ) -> Result:
        """Process a file, a DICOM folder or a `Scan`, and replace the result in `out_dir`.

        A scan that fails its checks returns a result with no matrices. One that is refused raises
        `InputError`, after recording that in `out_dir`. The caller's own `source` and `findings`
        go into the record.
        """
        options, out_dir = options or Options(), Path(out_dir)
        start, watch = time.perf_counter(), Stopwatch()
        try:
            with watch.stage("read"):
                read = scan if isinstance(scan, Scan) else _read_for_one_run(Path(scan), options)
                read = replace(read, findings=(*findings, *read.findings))
            result = self._process(StoredScan.of(read), options, watch)
        except Exception as error:
            exists = isinstance(scan, Scan) or Path(scan).exists()
            if out_dir.exists() or (exists and not isinstance(error, NoDiffusionSeries)):
                with suppress(InputError, OSError):  # the first error is the one to tell
                    write_failure(out_dir, as_finding(error), options, source)
            raise
        result = replace(result, provenance={**result.provenance, "source": dict(source or {})})
        write_result(out_dir, result, options.report, start)
        return result

    def process(self, scan: Scan, options: Options | None = None) -> Result:
        """Process a scan in memory, and write nothing."""
        start = time.perf_counter()
        result = self._process(StoredScan.of(scan), options or Options(), Stopwatch())
        result.seconds["total"] = time.perf_counter() - start
        return result

    def fingerprint(self, path: Path, options: Options | None = None) -> Record:
        """The hashes, options and versions that a run on this NIfTI file would record."""
        options = options or Options()
        hashes = {role: file_hash(file) for role, file in input_files(path, options).items()}
        return provenance.fingerprint(hashes, options, self.bundle.sha256)

    def _process(self, scan: StoredScan, options: Options, watch: Stopwatch) -> Result:
        if scan.is_lone_fa and (options.atlas or options.streamlines):
            raise InputError(
                "an FA map alone has nothing to track, so --atlas and --streamlines cannot apply;"
                " give --v1, or leave them out"
            )
        with watch.stage("read"):
            atlas = read_atlas(options.atlas) if options.atlas else None
            box = acquired_box(scan)
            scan = within(scan, box)
            record = {
                "input": provenance.describe_input(scan, scan.layout),
                "steps": options.steps,
                "device": self.backend.name,
                **provenance.fingerprint(scan.hashes, options, self.bundle.sha256),
            }
        result = Result(screen(scan), scan.layout, box, record, watch.seconds)
        if result.verdict.failures:
            return result
        measurement, verdict = self._measure(scan, options, watch)
        if options.fix_gradients and verdict.correction is not None:
            fixed = corrected(scan, scan.frame, verdict.correction)
            scan = replace(fixed, findings=(*scan.findings, axes_corrected(verdict.correction)))
            measurement, verdict = self._measure(scan, options, watch)
        result = replace(result, verdict=verdict, measurement=measurement)
        if verdict.failures:
            return result
        with watch.stage("track"):
            direct = self._direct(scan, measurement, verdict, atlas, options)
        if not measurement.population_directions:
            result = replace(
                result, measured=blank_missing(direct.measurement.tracts.weights, direct.missing)
            )
        return self._generate(replace(result, direct=direct), measurement, options, watch)

    def _measure(
        self, scan: StoredScan, options: Options, watch: Stopwatch
    ) -> tuple[Measurement, Verdict]:
        measurement = measure(
            scan,
            settings=Settings(
                keep_streamlines=options.streamlines and not options.atlas, seed=options.seed
            ),
            population=diffuser.population(self.bundle) if scan.is_lone_fa else None,
            device=self.backend.voxels,
            watch=watch,
        )
        with watch.stage("checks"):
            return measurement, assess(scan, measurement, scan.frame, self.backend.voxels)

    def _direct(
        self,
        scan: Scan,
        measurement: Measurement,
        verdict: Verdict,
        own: UserAtlas | None,
        options: Options,
    ) -> Direct:
        if own is None:
            return Direct(measurement, aal90(), verdict.missing)
        settings = Settings(seed=options.seed, keep_streamlines=options.streamlines)
        again = with_atlas(measurement, own.atlas, scan.grid, settings, self.backend.voxels)
        return Direct(again, own.atlas, missing_regions(again), own.values)

    def _generate(
        self, result: Result, measurement: Measurement, options: Options, watch: Stopwatch
    ) -> Result:
        missing, runner = result.verdict.missing, self.backend.runner
        with watch.stage("diffuser"):
            generated = diffuser.generate(
                measurement, self.bundle, runner, options.steps, options.samples, options.seed
            )
        with watch.stage("gtg"):
            review = self._gtg.review(generated.weights, missing)
        return replace(
            result,
            connectome=blank_missing(generated.weights, missing),
            samples=None
            if generated.samples is None
            else blank_missing(generated.samples, missing),
            spread=None if generated.spread is None else blank_missing(generated.spread, missing),
            classes=generated.probabilities,
            reconstructed=blank_missing(review.reconstructed, missing),
            embedding=np.where(missing[:, None], np.nan, review.embedding),
            region_scores=np.where(missing, np.nan, review.scores),
            unusual_regions=[aal90().names[index] for index in review.unusual],
        )


def _read_for_one_run(path: Path, options: Options) -> StoredScan:
    """Measuring goes through a series twice, and registration then needs the memory."""
    scan = read_scan(path, options)
    if isinstance(scan.content, Series) and isinstance(scan.content.volumes, Volumes):
        scan.content.volumes.release_after(passes=2)
    return scan
