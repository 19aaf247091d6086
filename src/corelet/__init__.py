"""Big labelled data in, a few points out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corelet.estimators.classifiers import CoresetODM, CoresetSVC
    from corelet.estimators.condenser import Condenser
    from corelet.estimators.matching import GradientMatching
    from corelet.estimators.search import CoresetSearchCV
    from corelet.experiments.additive import AdditiveModel
    from corelet.io.model_file import load, save

__version__ = "0.1.0"
__all__ = [
    "AdditiveModel",
    "Condenser",
    "CoresetODM",
    "CoresetSVC",
    "CoresetSearchCV",
    "GradientMatching",
    "load",
    "save",
]

# Imported on first use, so that the command line's help does not wait for scikit-learn.
_HOMES = {
    "AdditiveModel": "experiments.additive",
    "Condenser": "estimators.condenser",
    "CoresetODM": "estimators.classifiers",
    "CoresetSVC": "estimators.classifiers",
    "CoresetSearchCV": "estimators.search",
    "GradientMatching": "estimators.matching",
    "load": "io.model_file",
    "save": "io.model_file",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'corelet' has no attribute {name!r}")
    return getattr(import_module(f"corelet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
