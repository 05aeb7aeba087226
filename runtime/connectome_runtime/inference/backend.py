"""Where the networks and the voxel stages run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from connectome_runtime.inference.runner import Runner

if TYPE_CHECKING:
    from connectome_runtime.imaging.device import Device

NETWORK_PATHS = {
    "tensorrt": "TensorRT",
    "cuda": "ONNX Runtime on CUDA",
    "cpu": "ONNX Runtime on the CPU",
}


@dataclass(frozen=True, eq=False)
class Backend:
    networks: str  # a key of NETWORK_PATHS
    runner: Runner
    gpu_voxels: "Device | None" = None
    gpu: str | None = None  # its name, if anything runs on it
    fp16: bool = False
    notes: tuple[str, ...] = ()  # why a path was passed over

    @property
    def voxels(self) -> "Device":
        from connectome_runtime.imaging.device import CPU  # Numba is slow to import

        return self.gpu_voxels or CPU

    @property
    def name(self) -> str:
        """What is really used: cpu, cuda or tensorrt, or networks+voxels if they are split."""
        voxels = "cuda" if self.gpu_voxels else "cpu"
        together = (self.networks == "cpu") == (voxels == "cpu")
        name = self.networks + ("-fp16" if self.fp16 else "")
        return name if together else f"{name}+{voxels}"

    @property
    def description(self) -> str:
        if self.gpu is None:
            return "cpu"
        networks = NETWORK_PATHS[self.networks] + (" with FP16" if self.fp16 else "")
        voxels = "GPU" if self.gpu_voxels else "CPU"
        return f"{self.gpu} (networks: {networks}; voxel stages: {voxels})"
