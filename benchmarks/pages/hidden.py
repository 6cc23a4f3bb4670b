"""The tables of docs/benchmarks/hidden.md."""

import numpy as np

from benchmarks.hidden_designs import DESIGNS, LATENT
from benchmarks.pages import count, frame, markdown, rms

NAMES = {
    "auto": "default",
    "0.2.0": "release 0.2.0",
    "doubleml": "DoubleML",
    "egm-paper": "published recipe",
    "components": "components first",
    "true causes": "true causes",
}


def _draws():
    draws = frame("hidden")
    covered = draws["truth"].between(draws["low"], draws["high"]).where(draws["low"].notna())
    return draws.assign(error=draws["estimate"] - draws["truth"], covered=covered)


def _errors(methods, designs):
    """Mean errors, with the number of draws."""
    draws = _draws()
    rows = {}
    for design in designs:
        for method, name in methods.items():
            errors = draws.loc[(draws["design"] == design) & (draws["method"] == method), "error"]
            if len(errors):
                rows.setdefault(design, {})[name] = f"{errors.mean():+.2f} ({len(errors)})"
    return rows


def errors():
    return markdown(_errors(NAMES, DESIGNS))


def default():
    draws = _draws()
    rows = {}
    for design in DESIGNS:
        own, old = (draws[(draws["design"] == design) & (draws["method"] == name)] for name in ("auto", "0.2.0"))
        rows[design] = {
            "bias": f"{own['error'].mean():+.3f}",
            "spread": f"{own['error'].std():.3f}",
            "standard error": f"{own['std_error'].mean():.3f}",
            "share of 0.2.0's bias": f"{abs(own['error'].mean() / old['error'].mean()):.2f}",
            "covered": count(own["covered"]),
            "0.2.0 covered": count(old["covered"]),
            "check fired": count(own["fired"]),
            "seconds": f"{own['seconds'].min():.1f}",
            "0.2.0's seconds": f"{old['seconds'].min():.1f}",
        }
    own, old = (draws[draws["method"] == name] for name in ("auto", "0.2.0"))
    rows["pooled"] = {
        "covered": count(own["covered"]),
        "0.2.0 covered": count(old["covered"]),
        "check fired": count(own["fired"]),
    }
    return markdown(rows)


def _ratio(method, designs):
    """The default's RMSE and another method's, in the mean over the designs that both have run."""
    draws = _draws().query("design in @designs")
    table = draws.pivot_table("error", "design", "method", aggfunc=rms)[["auto", method]].dropna()
    return len(table), *table.mean()


def against_doubleml():
    return (
        "In the mean over the {} designs that both ran, RMSE is {:.3f} for the default and {:.3f} for DoubleML.".format(
            *_ratio("doubleml", list(DESIGNS))
        )
    )


def ablation_table():
    return markdown(_errors({"auto": "default", "no code": "no code", "components": "components first"}, LATENT))


def ablation():
    lines = [
        "In the mean over {} latent designs, RMSE is {:.3f} with the code and {:.3f} {}.".format(
            *_ratio(method, list(LATENT)), words
        )
        for method, words in (("no code", "without it"), ("components", "with components in its place"))
    ]
    return " ".join(lines)


def matching():
    methods = ["match on z0", "match on z0 in 0.2.0", "autoencoder", "autoencoder in 0.2.0"]
    return markdown(_errors(dict(zip(methods, methods, strict=True)), LATENT))


def check():
    draws = _draws().set_index(["method", "design", "seed"])
    unchecked = draws.loc["linear in 0.2.0"]
    far = draws.loc["linear"].loc[unchecked.index[np.abs(unchecked["error"]) > 4 * unchecked["std_error"]]]
    left = (far["error"] / unchecked["error"]).median()
    alarms = frame("hidden-alarms")
    return markdown(
        {
            "ridge regression alone, four standard errors off": {
                "fired": count(far["fired"]),
                "covered": count(far["covered"]),
                "median share of the error left": f"{left:.2f}",
            },
            "the default, on the coverage designs": {"fired": count(alarms["fired"])},
        }
    )


def growth():
    runs = frame("hidden-growth")
    return markdown(
        {f"{run.rows:,} x {run.columns:,}": {"processor seconds": f"{run.seconds:.0f}"} for run in runs.itertuples()}
    )


def _releases():
    runs = frame("releases")
    return runs.assign(study=runs["study"].map(lambda name: name[:4] if len(name) == 32 else name))


def acic_2018():
    runs = _releases().dropna(subset="scaled_error")
    table = runs.pivot(index="study", columns="release", values=["scaled_error", "outcome_loss", "covered"]).dropna()
    columns = {"current": "now", "0.1.0": "0.1.0"}
    rows = {
        study: {
            f"{what}, {name}": float(row[field, release])
            for field, what in (("scaled_error", "error"), ("outcome_loss", "loss"))
            for release, name in columns.items()
        }
        for study, row in table.iterrows()
    }
    rows["mean"] = {
        f"error, {name}": table["scaled_error", release].astype(float).mean() for release, name in columns.items()
    }
    rows["covered"] = {f"error, {name}": count(table["covered", release]) for release, name in columns.items()}
    return markdown(rows)


def real_tables():
    runs = _releases()
    runs = runs[runs["scaled_error"].isna()].dropna(subset="outcome_loss")
    losses = runs.pivot(index="study", columns="release", values=["outcome_loss", "treatment_loss"]).dropna()
    ratios = losses.xs("current", axis=1, level=1) / losses.xs("0.1.0", axis=1, level=1)
    return markdown(ratios.set_axis(["outcome", "treatment"], axis=1).map("{:.3f}".format).to_dict("index"))


TABLES = {
    function.__name__.replace("_", "-"): lambda _, function=function: function()
    for function in (
        errors,
        default,
        against_doubleml,
        ablation_table,
        ablation,
        matching,
        check,
        growth,
        acic_2018,
        real_tables,
    )
}
