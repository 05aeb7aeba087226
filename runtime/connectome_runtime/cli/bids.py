"""connectome-bids: a cohort, as a BIDS App."""

import re
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from connectome_runtime.cli.command import Command
from connectome_runtime.cli.options import PATH, run_options
from connectome_runtime.errors import ConnectomeError

LEVELS = ("participant", "group")
CONNECT_SECONDS = 15


class BidsCommand(Command):
    """Takes several labels after one flag, as BIDS Apps do and click does not."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        level = max((i for i, word in enumerate(args) if word in LEVELS), default=-1)
        spread: list[str] = []
        flag = None
        for i, word in enumerate(args):
            if word.startswith("-") or level - 2 <= i <= level:
                found = re.match(r"--(participant|session)[-_]label", word)
                flag = found and found[0]
            elif flag and spread[-1] != flag:
                spread.append(flag)
            spread.append(word)
        return super().parse_args(ctx, spread)


@click.command(cls=BidsCommand)
@click.argument("bids_dir", type=PATH)
@click.argument("out_dir", type=PATH)
@click.argument("level", type=click.Choice(LEVELS))
@click.option(
    "--participant-label",
    "--participant_label",
    "participants",
    multiple=True,
    metavar="LABEL...",
    help="Only these participants, with or without sub-.",
)
@click.option(
    "--session-label",
    "--session_label",
    "sessions",
    multiple=True,
    metavar="LABEL...",
    help="Only these sessions, with or without ses-.",
)
@click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="Scans at once on this machine. They share its cores.",
)
@click.option("--scheduler", metavar="ADDRESS|FILE", help="Run on this Dask scheduler's workers.")
@click.option("--force", is_flag=True, help="Also redo the scans whose results are current.")
@run_options
@click.version_option(package_name="connectome-edge")
def main(
    bids_dir: Path,
    out_dir: Path,
    level: str,
    participants: tuple[str, ...],
    sessions: tuple[str, ...],
    jobs: int,
    scheduler: str | None,
    force: bool,
    bundle: Path | None,
    device: str,
    fp16: bool,
    **choices: Any,
) -> None:
    """Turn the diffusion scans of a BIDS dataset into connectomes.

    The participant level writes each scan's derivatives and report, skipping those that are
    current. The group level writes a quality table and page for the cohort, outliers first.
    """
    from tqdm import tqdm

    from connectome_runtime.cohort.dataset import find_scans
    from connectome_runtime.cohort.derivatives import describe_dataset
    from connectome_runtime.cohort.group import review_cohort
    from connectome_runtime.cohort.participants import process_cohort
    from connectome_runtime.options import Options
    from connectome_runtime.report.cohort_page import write_review
    from connectome_runtime.worker import Engine

    scans = find_scans(bids_dir, participants, sessions)
    if level == "group":
        rows = review_cohort(scans, out_dir)
        page = write_review(rows, out_dir)
        outliers = sum(bool(row.outlying) for row in rows)
        click.echo(f"{_tally([row.status for row in rows])}; {outliers} outlying. See {page}")
        return

    engine, options = Engine(bundle, device, fp16), Options(**choices)
    describe_dataset(out_dir, bids_dir)
    statuses, skipped = [], 0
    with _client(scheduler) as client:
        if client and not client.nthreads():
            click.echo("The scheduler has no workers yet; waiting for some.", err=True)
        outcomes = process_cohort(
            scans, out_dir, engine, options, jobs=jobs, client=client, force=force
        )
        for outcome in tqdm(outcomes, total=len(scans), unit="scan", mininterval=0.5):
            statuses.append(outcome.status)
            skipped += outcome.skipped
            if outcome.status == "fail":
                tqdm.write(f"{outcome.scan.stem} failed: {' | '.join(outcome.causes)}")
    click.echo(f"{_tally(statuses)}; {skipped} already current. Derivatives are in {out_dir}")
    if "fail" in statuses:
        raise ConnectomeError(f"{statuses.count('fail')} of {len(scans)} scans failed")


def _client(scheduler: str | None) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    from distributed import Client

    address = scheduler if re.search(r":\d+$", scheduler) else None
    deadline = time.monotonic() + CONNECT_SECONDS  # a scheduler just started has no file yet
    while not (address or Path(scheduler).is_file()):
        if time.monotonic() > deadline:
            raise ConnectomeError(f"{scheduler} is neither a Dask scheduler file nor HOST:PORT")
        time.sleep(0.1)
    file = None if address else scheduler
    try:
        return Client(address, scheduler_file=file, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectomeError(f"no Dask scheduler answers at {scheduler}") from error


def _tally(statuses: list[str]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in sorted(Counter(statuses).items()))
    return f"{len(statuses)} scan{'s' * (len(statuses) != 1)}: {counts}"
