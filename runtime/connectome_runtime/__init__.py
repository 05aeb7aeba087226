"""From a diffusion MRI scan to a brain network, without PyTorch.

from connectome_runtime import Pipeline

result = Pipeline().run("subject.nii.gz", "out")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from connectome_runtime.errors import ConnectomeError, InputError
    from connectome_runtime.io.scans import read_scan
    from connectome_runtime.options import Options
    from connectome_runtime.pipeline import Pipeline
    from connectome_runtime.result import Result

__all__ = ["ConnectomeError", "InputError", "Options", "Pipeline", "Result", "read_scan"]

_HOMES = {
    "ConnectomeError": "errors",
    "InputError": "errors",
    "Options": "options",
    "Pipeline": "pipeline",
    "Result": "result",
    "read_scan": "io.scans",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command's --help loads no numerical library."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
