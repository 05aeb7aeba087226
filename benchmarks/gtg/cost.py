"""The CPU time and memory of one training, each in a process of its own, on one thread."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def measure(graphs, *options):
    """Run `connectome-train gtg`: CPU seconds in all and after imports, and MB above them."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source.npy")
        np.save(source, graphs)
        arguments = ["--source", source, "-o", source.with_suffix(".pt"), "--device", "cpu"]
        printed = subprocess.check_output(
            [sys.executable, __file__, *arguments, "--quiet", *options],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
    return json.loads(printed.splitlines()[-1])


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


if __name__ == "__main__":
    import connectome_training.gtg.train  # noqa: F401
    from connectome_training.gtg.command import main

    imported, resident = time.process_time(), _megabytes("VmRSS")
    main(standalone_mode=False)
    total = time.process_time()
    print(json.dumps([total, total - imported, _megabytes("VmHWM") - resident]))
