"""What the estimators that come in a tuned and a published recipe share."""

from typing import Any, Self

from sklearn.base import BaseEstimator

RECIPES = ("tuned", "paper")


class TwoRecipes(BaseEstimator):
    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published recipe."""
        return cls(recipe="paper", **overrides)
