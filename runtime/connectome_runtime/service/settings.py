"""What a user can choose about the service."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path | None = None  # None if the certificate's file holds it
    authority: Path | None = None  # if given, senders must show a certificate that it signed


@dataclass(frozen=True)
class Listener:
    port: int  # 0 takes any free one
    host: str = "127.0.0.1"
    title: str = "CONNECTOME"  # the AE title that senders must call
    callers: tuple[str, ...] = ()  # if given, the only AE titles that may call
    tls: Tls | None = None


@dataclass(frozen=True)
class Settings:
    output: Path
    watch: Path | None = None
    listener: Listener | None = None
    spool: Path | None = None  # by default, in the user's state folder: never among the results
    spool_limit: int = 20 * 10**9  # bytes
    keep_days: float | None = None  # None keeps received images for ever
    settle: float = 2.0  # seconds of quiet before input that looks complete is processed
    patience: float = 60.0  # the same for input that does not
    timeout: float = 600.0  # seconds for one scan
