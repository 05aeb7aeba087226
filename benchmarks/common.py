"""What the benchmarks share."""

import importlib.util
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType

SHARED = Path(__file__).resolve().parents[2] / "shared"
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, time.perf_counter() - start)
"""


def shared_tool(name: str) -> ModuleType:
    """One of ../shared/tools, such as the scorer, as a module."""
    spec = importlib.util.spec_from_file_location(name, SHARED / "tools" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def seconds(work: Callable[[], object], repeats: int = 3, warm_up: bool = True) -> float:
    """The median wall-clock time of `work`."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def command(name: str, *arguments: object) -> list[object]:
    """One of the product's commands, from this Python's environment."""
    return [Path(sys.executable).with_name(name), *arguments]


def peak_and_seconds(line: Sequence[object], env: dict | None = None) -> tuple[float, float]:
    """A command's peak resident megabytes and wall-clock time.

    A bare Python starts it, since a child's peak begins at the size of its parent.
    """
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, line)]
    done = subprocess.run(launcher, env=env, check=True, stdout=subprocess.PIPE, text=True)
    kibibytes, elapsed = map(float, done.stdout.split())
    return kibibytes * 1024 / 1e6, elapsed


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
