"""Whether a stack's held-out errors call for more costly learners."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from deconfound import tasks
from deconfound.learners import patterns
from deconfound.learners.code import COLUMNS_PER_CAUSE
from deconfound.nuisance.remainder import Remainder
from deconfound.nuisance.stacking import Stacked, received_columns
from deconfound.nuisance.targets import Problem

ON_CODE = " on code"  # ends the name of a learner that saw the code
# Standard errors by which a pattern must be borne out. At 5 it holds some 50 / rows of the noise, and a fainter one
# biases an estimate by a fraction of its standard error. A wide table's many faint columns hide more from the scans.
PATTERN_DEVIATE = 5.0
CODE_DEVIATE = 3.0
# A network's lead over all other learners, as a share of its loss, that betrays a smooth pattern. On ACIC 2016 and the
# real tables its median lead is under 0.01.
NETWORK_LEAD = 0.05
# The pattern lies in the components if mere neighbours there have at most this times the best plain learner's loss.
# They have 1.2 times on images of digits, and 8 or more on those settings of ACIC 2016 where a network leads.
NEIGHBOURS_LAG = 2.5


class Call:
    """Outcomes decide, since a confounder must bear on them. If there are none, all the targets do."""

    def __init__(self, stacks: Mapping[int, Stacked], problem: Problem, networks: set[str]) -> None:
        targets = {j: stack.fit.target for j, stack in stacks.items()}
        deciding = {j: target for j, target in targets.items() if target.role == "outcome"} or targets
        self.remainders = {j: Remainder.of(problem, each.known, each.columns) for j, each in deciding.items()}
        self.networks = networks

    def for_code(self, stacks: Mapping[int, Stacked]) -> bool:
        """Do the columns share causes, in which the learners have missed something?"""
        return self._any(stacks, in_components=True)

    def for_reserves(self, stacks: Mapping[int, Stacked]) -> bool:
        return self._any(stacks, in_components=False)

    def _any(self, stacks: Mapping[int, Stacked], *, in_components: bool) -> bool:
        calls = [partial(self._missed, stacks[j], each, in_components) for j, each in self.remainders.items()]
        return any(list(tasks.run("Checking the fit", calls, 1)))

    def _missed(self, stack: Stacked, remainder: Remainder, in_components: bool) -> bool:
        """A network takes in part of any smooth pattern, and what it leaves is too rough for a scan to see, though it
        still biases. So the scan is of the best other learner's residuals."""
        x = remainder.components if in_components else remainder.columns
        if not x.shape[1]:
            return False
        if in_components and remainder.problem.matrix.shape[1] >= COLUMNS_PER_CAUSE * x.shape[1]:
            return True
        losses = stack.losses[:-1]
        is_network = np.isin(stack.fit.learners, list(self.networks))
        best = np.lexsort((losses, is_network))[0]
        values, residuals = _values_and_residuals(stack, best, remainder.problem)
        least_lead = max(NETWORK_LEAD, 2 * PATTERN_DEVIATE**2 / len(remainder.index))  # which is no chance
        network_leads = losses[best] > (1 + least_lead) * losses.min()
        if in_components and network_leads and _neighbours_loss(remainder, values) < NEIGHBOURS_LAG * losses[best]:
            return True
        found = remainder.scan(x, values, residuals)
        return found is not None and max(found.deviates.values()) > (CODE_DEVIATE if in_components else PATTERN_DEVIATE)


def _neighbours_loss(remainder: Remainder, values: np.ndarray) -> float:
    """The squared error of the mean of each row's neighbours among the components, net of the treatment."""
    problem = remainder.problem
    values = values[remainder.index]
    treatment = np.c_[np.ones(len(values)), problem.coding.features(problem.rows.t[remainder.index])]
    values = values - treatment @ np.linalg.lstsq(treatment, values)[0]
    judged = remainder.second
    if judged.all() or not judged.any():
        return np.inf
    neighbours = patterns.neighbourly(remainder.components[~judged], values[~judged])
    return float(np.mean((values[judged] - neighbours.predict(remainder.components[judged])) ** 2))


def _values_and_residuals(stack: Stacked, learner: int, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Of a multinomial target, those of its last class."""
    target = stack.fit.target
    predictions = stack.fit.held_out[:, learner].mean(0)
    if target.loss == "multinomial":
        values = (target.values == target.classes - 1).astype(float)
        return values, values - predictions[:, -1]
    own = predictions[np.arange(len(predictions)), received_columns(stack.fit, problem)]
    return target.values, target.values - own
