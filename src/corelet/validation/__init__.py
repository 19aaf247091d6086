"""Which rows judge a choice. Every stage that needs held-out rows asks a ``Validation``."""

from corelet.validation.folds import Fold, HoldOut, Validation
from corelet.validation.scored import Measure, Scored

__all__ = ["Fold", "HoldOut", "Measure", "Scored", "Validation"]
