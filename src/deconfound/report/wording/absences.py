"""Words for who lacks peers."""

from collections.abc import Callable


def _arm_absent(*, name: str, above: bool, treatment: str, arm: str, share: float, level: str, bound: float) -> str:
    if level:
        who = f"{name} {'=' if above else 'other than'} {level}"
    else:
        who = f"{name} {'above' if above else 'below'} {bound:z.10g}"
    return f"Rows with {who} lack peers: they are {share:.0%} of the population, and none has {treatment} = {arm}."


WORDS: dict[str, str | Callable[..., str]] = {"arm_absent": _arm_absent}
