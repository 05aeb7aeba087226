"""All checks together: may this scan's matrices be shown?"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from connectome_runtime.findings import Finding, Severity
from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.imaging.device import CPU, Device
from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.quality import coverage, limits
from connectome_runtime.quality.metrics import Metrics, measured_metrics, protocol_metrics
from connectome_runtime.quality.orientation import check_orientation, describe
from connectome_runtime.quality.posture import check_posture
from connectome_runtime.scan import Scan

POPULATION_DIRECTIONS = Finding(
    "population_directions",
    Severity.WARN,
    "an FA map has no fibre directions, so those behind this connectome come from the population,"
    " and there is no measured.tsv",
    "give the raw series, the tensor, or --v1",
)


@dataclass(frozen=True, eq=False)
class Verdict:
    findings: tuple[Finding, ...]
    metrics: Metrics = field(default_factory=dict)
    missing: np.ndarray = field(default_factory=lambda: np.zeros(90, bool))  # by AAL90 region
    correction: np.ndarray | None = None  # the change of axes that the directions need

    @property
    def failures(self) -> list[Finding]:
        """The likeliest root cause first."""
        return [finding for finding in self.findings if finding.severity == Severity.FAIL]

    @property
    def status(self) -> str:
        if self.failures:
            return "fail"
        return "warn" if any(f.severity == Severity.WARN for f in self.findings) else "pass"

    def plus(self, findings: Iterable[Finding]) -> "Verdict":
        return replace(self, findings=(*self.findings, *findings))


def screen(scan: Scan) -> Verdict:
    """The checks that need no voxels. A scan that fails them cannot be measured."""
    metrics = protocol_metrics(scan)
    return Verdict((*scan.findings, *limits.judge(limits.PROTOCOL, metrics)), metrics)


def assess(
    scan: Scan, measurement: Measurement, frame: np.ndarray, device: Device = CPU
) -> Verdict:
    """Every check of a scan measured with AAL90. `frame` takes its written directions to RAS+."""
    screened, names = screen(scan), aal90().names
    metrics, correction = screened.metrics | measured_metrics(scan, measurement), None
    if not measurement.population_directions:
        orientation = check_orientation(measurement.tissue, frame)
        metrics["fibre_coherence"], correction = orientation.coherence, orientation.correction
    verdict = Verdict(screened.findings, metrics).plus(limits.judge(limits.TISSUE, metrics))
    if verdict.failures:  # it is no brain, so there are no regions or axes to speak of
        return verdict.plus(limits.judge(limits.ACQUISITION, metrics))

    findings = check_posture(measurement, device)
    if correction is not None:
        findings.append(_wrong_axes(correction))
    if measurement.population_directions:
        findings += [*limits.judge(limits.LONE_FA, metrics), POPULATION_DIRECTIONS]
    missing = coverage.missing_regions(measurement)
    findings += coverage.check_missing(missing, names)
    findings += limits.judge(limits.REGISTRATION + limits.ACQUISITION, metrics)
    findings += coverage.check_clipped(measurement.regions.coverage, missing, names)
    return replace(verdict.plus(findings), missing=missing, correction=correction)


def axes_corrected(correction: np.ndarray) -> Finding:
    cause = f"the directions were corrected on request, by replacing {describe(correction)}"
    remedy = "make sure that it was not the image's header that was flipped"
    return Finding("gradient_axes", Severity.WARN, cause, remedy)


def _wrong_axes(correction: np.ndarray) -> Finding:
    cause = (
        "the gradient directions are flipped or permuted: fibres follow the anatomy only after"
        f" replacing {describe(correction)}"
    )
    remedy = "correct the file, or give --fix-gradients to apply that"
    return Finding("gradient_axes", Severity.FAIL, cause, remedy)
