"""The real learners that judge condensed rows, and the proxies that stand in for each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from corelet._types import Array, Matrix
from corelet.condense.proxies import LogisticProxy, NeighbourProxy, Proxy
from corelet.condense.svm_proxy import SVMProxy
from corelet.kernels import Kernel
from corelet.model import KERNEL_NAMES
from corelet.rows import Block, block_slices, dense

LEARNERS: dict[str, Callable[[], Any]] = {
    "logistic": lambda: LogisticRegression(max_iter=300),
    "svc": lambda: SVC(C=10),
    "knn": lambda: KNeighborsClassifier(1),
    "mlp": MLPClassifier,
    "forest": RandomForestClassifier,
    # Its default leaf of 20 rows could not split a condensed set at all.
    "boosting": lambda: HistGradientBoostingClassifier(min_samples_leaf=2, early_stopping=False),
}
PANEL = ("logistic", "svc", "knn", "mlp", "forest")


def learners_for(target: Any) -> dict[str, Any]:
    """The learners to satisfy, by name: the target, or else the panel."""
    if target is None or isinstance(target, str):
        return {name: LEARNERS[name]() for name in ([target] if target else PANEL)}
    return {type(target).__name__: target}


def fit_predict(
    learner: Any,
    train: Block,
    X: Matrix,
    *,
    weighted: bool,
    seed: int,
    classes: Array | None = None,
    present: Callable[[Matrix], Any] = lambda X: X,
) -> Array:
    """The class numbers that a fresh copy of the learner, fitted on ``train``, gives to ``X``.

    ``classes`` and ``present`` restore the labels and container that the learner may refer to.
    """
    learner = clone(learner)
    unseeded = (name for name, value in learner.get_params().items() if value is None)
    learner.set_params(**{name: seed for name in unseeded if name.endswith("random_state")})
    takes_sparse = get_tags(learner).input_tags.sparse

    def show(rows: Matrix) -> Any:
        return present(rows) if takes_sparse or isinstance(rows, np.ndarray) else dense(rows)

    extra = {}
    if weighted and has_fit_parameter(_last_step(learner), "sample_weight"):
        prefix = f"{learner.steps[-1][0]}__" if isinstance(learner, Pipeline) else ""
        extra[f"{prefix}sample_weight"] = train.weight
    with config_context(enable_metadata_routing=False):  # The weights name their step.
        learner.fit(show(train.X), train.y if classes is None else classes[train.y], **extra)
    labels = np.concatenate([learner.predict(show(X[part])) for part in block_slices(X.shape[0])])
    return labels if classes is None else np.searchsorted(classes, labels)


def _last_step(learner: Any) -> Any:
    return learner.steps[-1][1] if isinstance(learner, Pipeline) else learner


def proxy_for(
    target: Any, labels: Array, weight: Array, n_features: int, radius: float
) -> Proxy | None:
    """The proxy of the target as it is configured, if it has one of its own."""
    learner = _last_step(LEARNERS[target]() if isinstance(target, str) else target)
    if isinstance(learner, KNeighborsClassifier | NearestCentroid):
        return NeighbourProxy(labels, weight, radius)
    if isinstance(learner, LogisticRegression | LinearSVC):
        return LogisticProxy(labels, weight, min(getattr(learner, "C", 1.0), 1e3))
    settings = learner.get_params() if learner is not None else {}
    if settings.get("kernel") in KERNEL_NAMES and {"C", "gamma", "degree", "coef0"} <= set(
        settings
    ):
        gamma = 1 / n_features if isinstance(learner.gamma, str) else learner.gamma
        kernel = Kernel(
            learner.kernel, gamma, learner.degree, learner.coef0, settings.get("nu", 1.5)
        )
        return SVMProxy(labels, weight, kernel, learner.C, rescale=learner.gamma == "scale")
    return None


def panel_proxies(labels: Array, weight: Array, n_features: int, radius: float) -> list[Proxy]:
    """Proxies of the panel's learners that have one."""
    proxies = (proxy_for(name, labels, weight, n_features, radius) for name in PANEL)
    return [proxy for proxy in proxies if proxy is not None]


def is_made_of_trees(target: Any) -> bool:
    """Whether the target is a tree or an ensemble of them, by the parameters that it has."""
    if target is None:
        return False
    return (
        "max_depth"
        in _last_step(LEARNERS[target]() if isinstance(target, str) else target).get_params()
    )
