"""What a check has to say about a scan."""

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    NOTE = "note"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    cause: str
    remedy: str
