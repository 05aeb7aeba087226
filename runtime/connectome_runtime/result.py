"""What the pipeline makes of one scan."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from connectome_runtime.findings import Finding
from connectome_runtime.imaging.atlas import Atlas, aal90
from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.io.layout import Layout
from connectome_runtime.io.results import FORMAT_VERSION, Record
from connectome_runtime.quality.coverage import names_of
from connectome_runtime.quality.verdict import Verdict


@dataclass(frozen=True, eq=False)
class Direct:
    """The direct measurement, in the atlas that was asked for."""

    measurement: Measurement
    atlas: Atlas
    missing: np.ndarray  # [N]
    values: np.ndarray | None = None  # [N + 1], the label numbers of a user's own atlas


@dataclass(frozen=True, eq=False)
class Result:
    """Matrices are in mm3, NaN on missing regions, and all None if the scan failed."""

    verdict: Verdict
    layout: Layout  # of the scan's own grid
    box: tuple[slice, ...]  # the part of that grid that was measured
    provenance: Record
    seconds: dict[str, float]
    measurement: Measurement | None = None  # with AAL90; None if nothing could be measured
    direct: Direct | None = None
    connectome: np.ndarray | None = None
    measured: np.ndarray | None = None  # None for a lone FA map, too
    reconstructed: np.ndarray | None = None
    embedding: np.ndarray | None = None  # [90, 16]
    region_scores: np.ndarray | None = None  # [90], how badly GTG rebuilds each region
    unusual_regions: list[str] = field(default_factory=list)  # too badly for a healthy brain
    samples: np.ndarray | None = None  # [n, 90, 90]
    spread: np.ndarray | None = None  # the standard deviation of log(1 + weight)
    classes: dict[str, float] | None = None  # if the bundle was trained with diagnoses

    @property
    def status(self) -> str:
        """pass, warn or fail."""
        return self.verdict.status

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.verdict.findings

    @property
    def metrics(self) -> dict[str, float]:
        return self.verdict.metrics

    @property
    def missing_regions(self) -> list[str]:
        return names_of(self.verdict.missing, aal90().names)

    @property
    def record(self) -> Record:
        """The content of result.json, but for its list of outputs."""
        record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "qc": {
                "status": self.status,
                "findings": [asdict(finding) for finding in self.findings],
                "missing_regions": self.missing_regions,
                "metrics": {name: round(value, 4) for name, value in self.metrics.items()},
            },
            **self.provenance,
            "seconds": {stage: round(value, 4) for stage, value in self.seconds.items()},
        }
        if self.region_scores is not None:
            record["unusual_regions"] = self.unusual_regions
            record["region_scores"] = {
                name: None if np.isnan(score) else round(score, 3)
                for name, score in zip(aal90().names, self.region_scores.tolist(), strict=True)
            }
        if self.classes:
            record["classes"] = self.classes
        if self.direct and self.direct.values is not None:
            names = self.direct.atlas.names
            record["atlas"] = {
                "regions": list(names),
                "labels": self.direct.values[1:].tolist(),
                "missing_regions": names_of(self.direct.missing, names),
            }
        return record
