"""What an analysis has to say, as codes with facts. `report.wording` gives them their words."""

from dataclasses import dataclass
from typing import Any

from deconfound.records import saved_as


@saved_as("finding")
@dataclass(frozen=True)
class Finding:
    code: str
    facts: dict[str, Any]


def finding(code: str, /, **facts: Any) -> Finding:
    return Finding(code, facts)
