"""The checks that compare one metric with a limit. docs/quality.md says how each was set.

Root causes come before what follows from them, since the first failure is the one that is shown.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from connectome_runtime.findings import Finding, Severity


@dataclass(frozen=True)
class Limit:
    code: str
    metric: str
    side: str  # "below" or "above": where the bad values are
    warn: float
    fail: float
    cause: str  # a template for the metric's value
    remedy: str

    def judge(self, value: float) -> Finding | None:
        for bound, severity in ((self.fail, Severity.FAIL), (self.warn, Severity.WARN)):
            if value < bound if self.side == "below" else value > bound:
                return Finding(self.code, severity, self.cause.format(value), self.remedy)
        return None


def judge(limits: Iterable[Limit], metrics: Mapping[str, float]) -> list[Finding]:
    found = (limit.judge(metrics[limit.metric]) for limit in limits if limit.metric in metrics)
    return [finding for finding in found if finding]


# fmt: off
PROTOCOL = (
    Limit(
        "field_of_view", "slab_mm", "below", 50, 50,
        "the field of view is a slab only {:.0f} mm thick, too thin to hold a brain",
        "scan the whole brain",
    ),
    Limit(
        "directions", "condition_number", "above", 6, 30,
        "the gradient directions are too unevenly spread for a tensor (condition number {:.3g})",
        "use six or more directions spread over the sphere, and check the gradient table",
    ),
)

TISSUE = (
    Limit(
        "diffusivity", "md_median", "below", 0.45, 0.25,
        "the weighted volumes are hardly darker than the references, as in noise or a series of"
        " b=0 images: mean diffusivity is {:z.2f} um2/ms, where a brain's is near 0.8",
        "check that this is a diffusion series of a head, and that the b-values are its own",
    ),
    Limit(
        "diffusivity", "md_median", "above", 1.4, 1.8,
        "mean diffusivity is {:.2f} um2/ms, like free water's, where a brain's is near 0.8",
        "check that this is a head and not a phantom, and that the b-values are its own",
    ),
    Limit(
        "mask", "brain_ml", "below", 700, 250,
        "the brain mask holds only {:.0f} ml, where an adult's holds 1,100 to 1,800",
        "look at qc.png; check the voxel size, or give a mask with --mask",
    ),
    Limit(
        "mask", "brain_ml", "above", 2200, 3200,
        "the brain mask holds {:.0f} ml, where an adult's holds 1,100 to 1,800",
        "look at qc.png; check the voxel size, or give a mask with --mask",
    ),
    Limit(
        "dropped_slices", "dropped_share", "above", 0, 0.04,
        "{:.1%} of the slices lost signal, as when the head moves during one",
        "remove the damaged volumes along with their table entries, or scan again",
    ),
    Limit(
        "anisotropy", "fa_median", "below", 0.09, 0.06,
        "there is no white matter: the median FA is {:.2f}, where a brain's is near 0.2",
        "check that this is a head and not a phantom, and that the directions vary",
    ),
    Limit(
        "anisotropy", "fa_median", "above", 0.35, 0.6,
        "noise inflates the anisotropy: the median FA is {:.2f}, where a brain's is near 0.2",
        "scan again with more signal, or check that this is a diffusion scan",
    ),
    Limit(
        "coherence", "fibre_coherence", "below", 0.14, 0.1,
        "the fibre directions do not follow the anatomy, however their axes are turned"
        " (coherence {:.2f}, where a brain's is 0.2 to 0.4)",
        "check that the gradient table belongs to this series and is in its order",
    ),
)

REGISTRATION = (
    Limit(
        "registration", "affine_fit", "below", 0.45, 0.3,
        "the FA map is unlike a brain's: it correlates with the template's at only {:.2f}",
        "look at qc.png; check the header's orientation, and that this is a human brain",
    ),
    Limit(
        "registration", "registration_fit", "below", 0.6, 0.45,
        "the regions may be misplaced: FA correlates with the warped template's at only {:.2f}",
        "look at qc.png; check the mask and the noise",
    ),
    Limit(
        "folding", "folding", "above", 0.03, 0.12,
        "the warp to the template folds over in {:.1%} of the brain",
        "look at qc.png for misplaced regions",
    ),
)

# A lone 3D image has nothing else to show that it is FA. A mean weighted image reaches 0.37.
LONE_FA = (
    Limit(
        "not_fa", "affine_fit", "below", 0.43, 0.43,
        "this 3D image is not an FA map of a brain: it correlates with the template's at only"
        " {:.2f}",
        "give a 4D diffusion series, a tensor, or an FA map",
    ),
)

ACQUISITION = (
    Limit(
        "motion", "motion_mean_mm", "above", 3, 10,
        "the head was on average {:.1f} mm from its usual place",
        "motion between volumes was corrected, but look at qc.png or scan again",
    ),
    Limit(
        "motion", "motion_max_mm", "above", 6, 40,
        "one volume is displaced by {:.1f} mm",
        "look at the series, and remove a damaged volume along with its table entry",
    ),
    Limit(
        "snr", "snr", "below", 10, 4,
        "the signal-to-noise ratio in white matter is only {:.1f}",
        "scan again with larger voxels or more averages, or check the gradient table",
    ),
)
# fmt: on
