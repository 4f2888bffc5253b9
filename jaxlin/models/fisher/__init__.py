"""Fisher's discriminant."""

from jaxlin.models.fisher._formulas import criterion, direction, projection, scatter
from jaxlin.models.fisher._model import Fisher

__all__ = ["Fisher", "criterion", "direction", "projection", "scatter"]
