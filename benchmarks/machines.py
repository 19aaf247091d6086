"""Regression, novelty detection, many classes, and how cells scale."""

import warnings

import numpy as np
from isolation import isolated
from sklearn.ensemble import IsolationForest
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDOneClassSVM
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM
from tables import encoded_split, split_table
from tasks import arguments, print_header, print_machine, print_row, timed

from corelet import CoresetOneClassSVM, CoresetSVC, CoresetSVR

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
        for seed in range(options.seeds):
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
    print(f"\nGeometric mean: {np.exp(np.log(ratios).mean()):.1f} times faster.")


def detect(name, method, data, seed):
    X, X_test, y, y_test = split_table(name, data, 0)
    scaler = StandardScaler().fit(X[y == 0])
    X, X_test = scaler.transform(X[y == 0]), scaler.transform(X_test)
    DETECTORS[method](X.shape[1], seed).fit(X[:5100])
    yield
    model, seconds = timed(DETECTORS[method](X.shape[1], seed).fit, X)
    yield
    share = np.mean(model.predict(X[:20_000]) < 0)
    yield len(X), roc_auc_score(y_test, -model.decision_function(X_test)), share, seconds


def novelty(options):
    print_header("Table", "Model", "Rows", "AUC", "Training outliers", "Fit, s")
    for name in ("mammography", "campaign", "cover"):
        for method in DETECTORS:
            seeds = range(options.seeds if method == "corelet" else 1)
            runs = [
                isolated(detect, f"anomaly_{name}", method, options.data, seed, limit=options.limit)
                for seed in seeds
            ]
            if None in runs:
                print_row(name, method, "", "", "", f"stopped at {options.limit}")
            else:
                print_row(
                    name, method, *map(format, np.mean(runs, axis=0), (",.0f", ".4f", ".3f", ".2f"))
                )


def many_classes(options):
    rng = np.random.default_rng(0)
    y = np.arange(22_000) % 1000
    X = rng.normal(size=(1000, 20))[y] + 0.8 * rng.normal(size=(len(y), 20))
    models = {"SVC": SVC(), 'split="auto"': CoresetSVC(split="auto", random_state=0)}
    print_header("1,000 classes, 20,000 × 20", "Accuracy", "Fit, s")
    for title, model in models.items():
        seconds = timed(model.fit, X[:20_000], y[:20_000])[1]
        print_row(title, f"{100 * model.score(X[20_000:], y[20_000:]):.2f}", f"{seconds:.1f}")


def fine_boundary(n_rows, seed):
    X = np.random.default_rng(seed).uniform(-1, 1, (n_rows, 4)).astype(np.float32)
    return X, np.sin(12 * X[:, 0]) * np.sin(12 * X[:, 1]) + 0.5 * np.sin(6 * X[:, 2]) > 0.3 * X[
        :, 3
    ]


def cells(options):
    print_header("Generated rows", "Threads", "Accuracy", "Fit, s")
    test = fine_boundary(50_000, 99)
    CoresetSVC(10, gamma=10, split="cells").fit(*test)
    for n_rows, n_jobs in ((100_000, 2), (300_000, 2), (1_000_000, 2), (1_000_000, 1)):
        runs = []
        for seed in range(options.seeds):
            model = CoresetSVC(10, gamma=10, split="cells", n_jobs=n_jobs, random_state=seed)
            seconds = timed(model.fit, *fine_boundary(n_rows, seed))[1]
            runs.append((100 * model.score(*test), seconds))
        print_row(f"{n_rows:,}", n_jobs, *(f"{mean:.2f}" for mean in np.mean(runs, axis=0)))


PARTS = {part.__name__: part for part in (regression, novelty, many_classes, cells)}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS)
    parser.add_argument("--limit", type=int, default=60, help="seconds allowed to a detector")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in options.only:
        PARTS[part](options)
