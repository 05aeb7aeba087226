"""Every timing, each beside its peer in the same run.

python -m benchmarks.speed [AREA...]
"""

import importlib
import pkgutil
import subprocess
import sys

import click

from benchmarks import speed
from benchmarks.common import table

AREAS = [found.name for found in pkgutil.iter_modules(speed.__path__) if found.name != "__main__"]


@click.command()
@click.argument("areas", nargs=-1, type=click.Choice(AREAS))
def main(areas: tuple[str, ...]) -> None:
    if len(areas) == 1:
        rows = importlib.import_module(f"{speed.__name__}.{areas[0]}").rows()
        table((areas[0].capitalize(), "Ours", "Peer"), rows)
    else:  # a process each, so that none inherits another's threads or memory
        for area in areas or AREAS:
            subprocess.run([sys.executable, "-m", speed.__name__, area], check=True)


main()
