"""Kernel machines: regression, outliers, many classes, tuning and refining."""

import pickle

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.ensemble import IsolationForest
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDOneClassSVM
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM
from tables import encoded_split, split_table
from tasks import SEEDS, geometric_mean, load_task, print_header, print_row, timed

from corelet import CoresetOneClassSVM, CoresetSearchCV, CoresetSVC, CoresetSVR

NU = 0.1
DETECTORS = {
    "corelet": lambda width, seed: CoresetOneClassSVM(nu=NU, random_state=seed),
    "OneClassSVM": lambda width, seed: OneClassSVM(nu=NU, cache_size=4000),
    "IsolationForest": lambda width, seed: IsolationForest(contamination=NU, random_state=seed),
    "Nystroem + SGDOneClassSVM": lambda width, seed: make_pipeline(
        Nystroem(gamma=1 / width, n_components=500, random_state=seed),
        SGDOneClassSVM(nu=NU, random_state=seed),
    ),
}


def regression(options):
    from sklearnex.svm import SVR

    print_header(
        "Table", "R²", "Fit, s", "Points", "intelex's R²", "Fit, s", "Points", "Times faster"
    )
    ratios = []
    for name in ("california", "protein", "kin40k", "diamonds", "elevators"):
        X, X_test, y, y_test = encoded_split(name, options.data, 0)
        CoresetSVR(C=10, split="cells").fit(X[:6000], y[:6000])  # Loads the compiled code.
        runs = []
        for seed in SEEDS:
            model, seconds = timed(
                CoresetSVR(C=10, loss="epsilon_insensitive", split="cells", random_state=seed).fit,
                X,
                y,
            )
            runs.append((model.score(X_test, y_test), seconds, len(model.core_points_)))
        peer, seconds = timed(SVR(C=10, cache_size=4000).fit, X, y)
        figures = *np.mean(runs, axis=0), peer.score(X_test, y_test), seconds, len(peer.support_)
        ratios.append(seconds / figures[1])
        print_row(name, *map(format, figures, (".4f", ".2f", ",.0f") * 2), f"{ratios[-1]:.1f}")
    print(f"\nIn the geometric mean, corelet is {geometric_mean(ratios):.1f} times as fast.")


def outliers(options):
    print_header("Table", "Model", "Rows", "AUC", "Fit, s")
    for name in ("mammography", "campaign", "cover"):
        X, X_test, y, y_test = split_table(f"anomaly_{name}", options.data, 0)
        scaler = StandardScaler().fit(X[y == 0])
        X, X_test = scaler.transform(X[y == 0]), scaler.transform(X_test)
        for method, make in DETECTORS.items():
            if method == "OneClassSVM" and len(X) > 100_000:  # Its time is quadratic in the rows.
                continue
            make(X.shape[1], 0).fit(X[:5100])
            model, seconds = timed(make(X.shape[1], 0).fit, X)
            auc = roc_auc_score(y_test, -model.decision_function(X_test))
            print_row(name, method, f"{len(X):,}", f"{auc:.4f}", f"{seconds:.2f}")


def many_classes(options):
    rng = np.random.default_rng(0)
    y = np.arange(22_000) % 1000
    X = rng.normal(size=(1000, 20))[y] + 0.8 * rng.normal(size=(len(y), 20))
    print_header("1,000 classes, 20,000 × 20", "Accuracy", "Fit, s", "Size, MB")
    CoresetSVC(split="auto").fit(X[y < 300], y[y < 300])  # Loads the compiled code.
    ours = [CoresetSVC(split="auto", random_state=seed) for seed in SEEDS]
    for title, models in {"scikit-learn's `SVC`": [SVC()], '`split="auto"`': ours}.items():
        runs = []
        for model in models:
            seconds = timed(model.fit, X[:20_000], y[:20_000])[1]
            # SVC holds a value for each row and pair of classes.
            parts = np.array_split(X[20_000:], 20)
            accuracy = 100 * np.mean(np.concatenate([*map(model.predict, parts)]) == y[20_000:])
            runs.append((accuracy, seconds, len(pickle.dumps(model)) / 1e6))
        print_row(title, *map(format, np.mean(runs, axis=0), (".2f", ".1f", ".1f")))


def tuning(options):
    task, folds = (
        load_task("letter", options.data),
        StratifiedKFold(3, shuffle=True, random_state=0),
    )
    grid = {"C": [1, 10, 100], "gamma": [factor / task.X.shape[1] for factor in (0.25, 1, 4)]}
    CoresetSVC(n_core=32).fit(task.X, task.y)  # Loads the compiled code.
    print_header("letter", "Chosen", "Accuracy", "Seconds")
    for search in (
        CoresetSearchCV(CoresetSVC(random_state=0), grid, cv=folds),
        GridSearchCV(SVC(cache_size=2000), grid, cv=folds, n_jobs=-1),
    ):
        seconds = timed(search.fit, task.X, task.y)[1]
        chosen = ", ".join(f"{key} = {value:.3g}" for key, value in search.best_params_.items())
        accuracy = 100 * search.score(task.X_test, task.y_test)
        print_row(f"`{type(search).__name__}`", chosen, f"{accuracy:.2f}", f"{seconds:.1f}")
    get_reusable_executor(reuse=True).shutdown()  # Else joblib's workers idle for five minutes.


def refining(options):
    print_header("Task", "Points", "Accuracy", "Fit, s", "With `refine=True`", "Fit, s")
    for name, size in {"ijcnn1": 30, "fashion": 100, "mnist": 100}.items():
        task, cells = load_task(name, options.data), []
        for refine in (False, True):
            model = CoresetSVC(task.C, gamma=task.gamma, n_core=size, refine=refine, random_state=0)
            seconds = timed(model.fit, task.X, task.y)[1]
            cells += [f"{100 * model.score(task.X_test, task.y_test):.2f}", f"{seconds:.1f}"]
        print_row(name, size, *cells)
