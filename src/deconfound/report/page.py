"""The HTML report: one file, with no scripts and nothing to fetch."""

import base64
import io
import warnings
from contextlib import suppress
from functools import cached_property

import matplotlib
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from deconfound.analysis import Analysis
from deconfound.diagnostics import balance, heterogeneity, latent, overlap, sensitivity
from deconfound.errors import DeconfoundError
from deconfound.report import plots, text
from deconfound.report.wording import with_verdict

MOST_ROWS = 40
HEADINGS = {
    "std_error": "standard error",
    "ci_low": "interval from",
    "ci_high": "to",
    "band_low": "band from",
    "band_high": "to",
    "p_value": "p",
    "cf_y": "share of outcome",
    "cf_d": "share of treatment",
    "low": "bounds from",
    "high": "to",
    "score_p5": "5th percentile",
    "score_median": "median",
    "score_p95": "95th percentile",
    "score_min": "lowest chance",
    "score_max": "highest",
    "unsupported_share": "population without peers here",
}


class Page:
    def __init__(self, analysis: Analysis, data: str | None = None) -> None:
        self.analysis, self.data = analysis, data or analysis.provenance.file
        checks = {"overlap": overlap.overlap, "balance": balance.balance, "sensitivity": sensitivity.sensitivity}
        checks |= {"heterogeneity": heterogeneity.heterogeneity, "latent": latent.latent}
        self.diagnostics = {}
        for name, check in checks.items():
            with suppress(DeconfoundError):  # it does not apply to this method
                self.diagnostics[name] = with_verdict(check(analysis))
        if "refute" in analysis.tables:
            self.diagnostics["refute"] = with_verdict(analysis.tables["refute"])

    @cached_property
    def figures(self) -> dict[str, str]:
        """Each figure as SVG."""
        analysis, drawn = self.analysis, {}
        kinds = ["effects" if analysis.outline.treatment.levels else "curve", *self.diagnostics]
        for kind in kinds + ["losses"] * ("latent" in kinds):
            with (
                matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "deconfound"}),
                warnings.catch_warnings(),
            ):
                warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's own fonts draw the text
                figure = plots.plot(analysis, kind, self.diagnostics[kind] if kind == "refute" else None)
                figure.savefig(buffer := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
            drawn[kind] = buffer.getvalue()
        return drawn

    def _covariates(self) -> pd.DataFrame:
        """Mean (SD) or percentage by arm, with the balance; only the least balanced if there are many."""
        described, compared = balance.covariates(self.analysis).frame, self.diagnostics["balance"]
        features = balance._pooling(self.analysis.outline.encoding)[0]
        sizes = compared[["before", "after"]].abs().groupby(compared["covariate"]).max()
        sizes = sizes.loc[described["covariate"]].reset_index(drop=True)
        rows = sorted(sizes.max(axis=1).nlargest(MOST_ROWS).index)
        table = {"covariate": described["covariate"][rows].tolist()}
        for name in described.columns[1::2]:
            cells = []
            for row in rows:
                mean, spread = described[name][row], described[name.replace("mean", "sd", 1)][row]
                feature = features[row]
                share = feature.kind != "number" or (
                    feature.binary and described.iloc[row, 1::2].between(-1e-6, 1 + 1e-6).all()
                )
                digits = abs(feature.scale) / 3
                cells.append(
                    f"{mean:z.1%}"
                    if share
                    else text.number(mean, digits) + (f" ({text.number(spread, digits)})" if spread >= 0 else "")
                )
            treatment = self.analysis.outline.treatment
            table[f"{treatment.name} = {name[6:]}" if treatment.levels else "all rows"] = cells
        return pd.DataFrame(table | {name: sizes[name][rows].tolist() for name in ("before", "after")})

    def html(self) -> str:
        analysis, outline = self.analysis, self.analysis.outline
        environment = Environment(
            loader=PackageLoader("deconfound.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
        )
        environment.filters["shown"] = lambda table: text.shown(table.dropna(axis=1, how="all"))
        environment.filters["heading"] = lambda name: HEADINGS.get(
            name, name if " = " in name else name.replace("_", " ")
        )
        return environment.get_template("report.html").render(
            analysis=analysis,
            outline=outline,
            alarms=text.warnings(analysis, alarms=True),
            answers=text.headline(analysis),
            warnings=text.warnings(analysis, alarms=False),
            measures=len(balance.covariates(analysis).frame),
            who=text.who(analysis),
            curve=None if outline.treatment.levels else text.curve_excerpt(analysis),
            covariates=self._covariates(),
            diagnostics=self.diagnostics,
            figures={kind: base64.b64encode(svg.encode()).decode() for kind, svg in self.figures.items()},
            assumptions=text.assumptions(analysis),
            methods=text.methods_paragraph(analysis),
            spec=text.spec_toml(analysis, self.data),
        )
