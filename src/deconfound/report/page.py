"""The HTML report: one file, with no scripts and nothing to fetch."""

import re
from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from deconfound.report.blocks import Block


def _unbroken(cell: str) -> str:
    """A narrow table may put an interval under its estimate, but not break either."""
    if len(cell) > 32:
        return cell
    return re.sub(r"(?<=[\d∞,/o]) (?=[\d∞/\N{MINUS SIGN}]|to )", "\N{NO-BREAK SPACE}", cell)


def page(blocks: list[Block]) -> bytes:
    loader = PackageLoader("deconfound.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"base64": lambda content: b64encode(content).decode(), "unbroken": _unbroken}
    environment.tests["intervals"] = lambda heading: "% CI" in heading
    return environment.get_template("report.html").render(blocks=blocks).encode(errors="replace")
