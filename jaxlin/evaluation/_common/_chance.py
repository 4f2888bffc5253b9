"""The note that a result prints where holding out has made it worse than chance."""

from typing import Any

import numpy as np

MARGIN = 0.05  # by which an error must exceed that of a guess
NEAR = 0.25  # to the log loss of a guess. Further above it, the model is sure and wrong

WORSE_THAN_CHANCE = (
    "The error is worse than chance, but shows no reverse effect. Holding out a row makes its "
    "class rarer in training, and a model that learns little else, as under a heavy penalty, then "
    "predicts another class."
)


def chance_note(n_classes: int | None, error: Any, log_loss: Any = None) -> list[str]:
    """`WORSE_THAN_CHANCE`, if it holds for any entry of these metrics."""
    if n_classes is None or error is None:
        return []
    worse = np.asarray(error) > 1 - 1 / n_classes + MARGIN
    if log_loss is not None:
        worse &= np.asarray(log_loss) < np.log(n_classes) + NEAR
    return [WORSE_THAN_CHANCE] * bool(worse.any())
