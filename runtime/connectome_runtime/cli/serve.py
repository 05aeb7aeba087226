"""connectome-serve: stays warm beside the scanner."""

import logging
import signal
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from connectome_runtime.cli.command import Command
from connectome_runtime.cli.options import PATH, run_options
from connectome_runtime.service.settings import Listener, Settings, Tls

log = logging.getLogger(__name__)

SECONDS = click.FloatRange(0, 86400)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(cls=Command, context_settings={"show_default": True})
@click.option("--watch", type=PATH, help="A folder in which NIfTI or DICOM files will appear.")
@click.option("--output", "-o", type=PATH, required=True, help="The folder for the results.")
@click.option("--dicom-port", type=click.IntRange(0, 65535), help="Receive DICOM on this port.")
@click.option("--host", default=Listener.host, help="The address to listen on.")
@click.option("--ae-title", default=Listener.title, help="The AE title that senders must call.")
@click.option("--allow", multiple=True, metavar="TITLE", help="Take only this calling AE title.")
@click.option("--tls-cert", type=FILE, help="Use TLS, with this PEM certificate.")
@click.option("--tls-key", type=FILE, help="Its private key.")
@click.option("--tls-ca", type=FILE, help="Take only senders with a certificate signed by this.")
@click.option(
    "--spool", type=PATH, help="A private folder for received images. [default: ~/.local/state/...]"
)
@click.option(
    "--spool-limit",
    type=click.FloatRange(0, 1e9),
    default=Settings.spool_limit / 1e9,
    metavar="GB",
    help="Refuse images once the spool holds this much.",
)
@click.option(
    "--keep-days",
    type=click.FloatRange(0),
    help="Delete received images this long after their series ended. [default: never]",
)
@click.option(
    "--settle",
    type=SECONDS,
    default=Settings.settle,
    help="Seconds of quiet before input that looks complete is processed.",
)
@click.option(
    "--patience",
    type=click.FloatRange(0.1, 86400),
    default=Settings.patience,
    help="The same for input that looks incomplete.",
)
@click.option(
    "--timeout", type=SECONDS, default=Settings.timeout, help="Seconds after which a scan fails."
)
@run_options
@click.version_option(package_name="connectome-edge")
def main(
    watch: Path | None,
    output: Path,
    spool: Path | None,
    spool_limit: float,
    keep_days: float | None,
    settle: float,
    patience: float,
    timeout: float,
    bundle: Path | None,
    device: str,
    fp16: bool,
    **choices: Any,
) -> None:
    """Turn each diffusion scan that arrives into a connectome and a report.

    Scans come as files in a watched folder, by DICOM C-STORE, or both. Ctrl-C or SIGTERM stops the
    service after the scan in hand; started again, it goes on where it was.
    """
    from connectome_runtime.options import Options
    from connectome_runtime.service.server import Service
    from connectome_runtime.worker import Engine

    listener = _listener(**{name: choices.pop(name) for name in _NETWORK_OPTIONS})
    limit = round(spool_limit * 1e9)
    settings = Settings(output, watch, listener, spool, limit, keep_days, settle, patience, timeout)
    _start_log()
    with Service(settings, Engine(bundle, device, fp16), Options(**choices)) as service:
        _stop_on_signal(service.stop)
        log.info("computing on %s, with the spool in %s", service.device, service.spool)
        if listener:
            tls = " with TLS" if listener.tls else ""
            log.info("listening on %s:%d as %s%s", listener.host, service.port, listener.title, tls)
        service.run()
    log.info("stopped")


_NETWORK_OPTIONS = ("dicom_port", "host", "ae_title", "allow", "tls_cert", "tls_key", "tls_ca")


def _listener(
    dicom_port: int | None,
    host: str,
    ae_title: str,
    allow: tuple[str, ...],
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_ca: Path | None,
) -> Listener | None:
    if (tls_key or tls_ca) and not tls_cert:
        raise click.UsageError("--tls-key and --tls-ca need --tls-cert")
    if dicom_port is None:
        if allow or tls_cert or (host, ae_title) != (Listener.host, Listener.title):
            raise click.UsageError("--host, --ae-title, --allow and TLS need --dicom-port")
        return None
    if not host.strip():  # as from an unset shell variable; it would mean every interface
        raise click.UsageError("--host is empty; give an address, such as 127.0.0.1")
    tls = Tls(tls_cert, tls_key, tls_ca) if tls_cert else None
    return Listener(dicom_port, host, ae_title, allow, tls)


def _start_log() -> None:
    """Only our own lines: those of the DICOM libraries, and their warnings, quote senders' text."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T"))
    ours = logging.getLogger("connectome_runtime")
    ours.handlers = [handler]
    ours.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="pydicom|pynetdicom")


def _stop_on_signal(stop: Callable[[], None]) -> None:
    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        threading.Thread(target=stop).start()  # the interrupted code may hold the lock it takes

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
