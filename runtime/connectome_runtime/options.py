"""What a user can choose about a run."""

from dataclasses import dataclass
from pathlib import Path

from connectome_runtime.errors import InputError

TENSOR_ORDERS = ("fsl", "mrtrix", "ants", "dipy")
FRAMES = ("fsl", "voxel", "world")
MAX_SAMPLES = 256


@dataclass(frozen=True)
class Options:
    # Reading
    bval: Path | None = None  # by default, the file of the scan's name beside it
    bvec: Path | None = None
    grad: Path | None = None  # an MRtrix table, in place of `bval` and `bvec`
    mask: Path | None = None  # a brain mask on the scan's grid
    v1: Path | None = None  # the principal directions that go with an FA map
    tensor_order: str | None = None  # one of TENSOR_ORDERS, for six plain volumes
    frame: str | None = None  # one of FRAMES, where the directions are not in the format's own
    series: int | None = None  # the number of a DICOM series

    # Processing
    fix_gradients: bool = False  # apply a flip or swap of axes that the data calls for
    atlas: Path | None = None  # an MNI label image, for the direct measurement only
    steps: int = 100  # of denoising
    samples: int = 0  # draws from which to estimate each edge's spread
    seed: int = 0

    # Writing
    streamlines: bool = False
    report: bool = False

    def __post_init__(self) -> None:
        if self.grad and (self.bval or self.bvec):
            raise InputError("give either --grad, or --bval and --bvec")
        for name, choices in (("tensor_order", TENSOR_ORDERS), ("frame", FRAMES)):
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"{name} must be one of {', '.join(choices)}")
        if self.samples and not 2 <= self.samples <= MAX_SAMPLES:
            raise InputError(f"--samples must be from 2 to {MAX_SAMPLES}")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"--seed must be from 0 to {2**32 - 1}")
