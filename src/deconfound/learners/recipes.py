"""What the estimators that come in a tuned and a published recipe share."""

from typing import Any, Self

from sklearn.base import BaseEstimator

RECIPES = ("tuned", "paper")


class TwoRecipes(BaseEstimator):
    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published recipe.

        Args:
            **overrides: Any of the constructor's other arguments.

        Returns:
            An estimator that is not yet fitted.

        Examples:
            >>> import deconfound as dc
            >>> dc.CausalEGM.paper(steps=3000)
            CausalEGM(recipe='paper', steps=3000)
        """
        return cls(recipe="paper", **overrides)
