"""Condensed sets, scored on the untouched test rows beside their baselines."""

import warnings

import numpy as np
from imblearn.under_sampling import ClusterCentroids, RandomUnderSampler
from joblib import Parallel, delayed
from sklearn.cluster import KMeans
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC
from tables import encoded_split
from tasks import SETTINGS, arguments, load_task, print_header, print_machine, print_row, timed

from corelet import Condenser
from corelet.condense.learners import PANEL, learners_for

# SVC and the MLP take too long on more, so the "full data" row is capped, and says so.
FULL_ROWS = 20_000


def per_class_kmeans(X, y, per_class, seed):
    labels = np.unique(y)
    fits = [KMeans(per_class, random_state=seed).fit(X[y == label]) for label in labels]
    return np.vstack([fit.cluster_centers_ for fit in fits]), np.repeat(labels, per_class)


def for_svc(options):
    print_header("Task", "Per class", "Accuracy", "Worst seed", "Slowest fit, s")
    for name in ("fashion", "mnist"):
        task = load_task(name, options.data)
        for per_class in (1, 10, 50):
            scores, times = [], []
            for seed in range(options.seeds):
                condenser = Condenser(per_class, SVC(C=10), random_state=seed)
                rows, seconds = timed(condenser.fit_resample, task.X, task.y)
                scores.append(100 * SVC(C=10).fit(*rows).score(task.X_test, task.y_test))
                times.append(seconds)
            print_row(
                name, per_class, f"{np.mean(scores):.2f}", f"{min(scores):.2f}", f"{max(times):.0f}"
            )


def score_one(learner, rows, task, seed):
    warnings.simplefilter("ignore")
    if "random_state" in learner.get_params():
        learner.set_params(random_state=seed)
    return 100 * balanced_accuracy_score(task.y_test, learner.fit(*rows).predict(task.X_test))


def panel_scores(rows, task, seed):
    jobs = (delayed(score_one)(each, rows, task, seed) for each in learners_for(None).values())
    return Parallel(-1)(jobs)


def for_panel(options):
    print_header("Task", "Per class", "Rows", *PANEL, "Mean")
    leads = []

    def show(name, size, method, scores):
        means = np.mean(scores, axis=0)
        print_row(name, size, method, *(f"{mean:.1f}" for mean in means), f"{means.mean():.1f}")
        return means.mean()

    for name in options.tasks:
        task = load_task(name, options.data)
        for size in (10, 50):
            budget = dict.fromkeys(np.unique(task.y).tolist(), size)
            results = {}
            for seed in range(options.seeds):
                samplers = {
                    "Condenser": Condenser(size, random_state=seed),
                    "ClusterCentroids": ClusterCentroids(
                        sampling_strategy=budget, random_state=seed
                    ),
                    "random": RandomUnderSampler(sampling_strategy=budget, random_state=seed),
                }
                sets = {method: s.fit_resample(task.X, task.y) for method, s in samplers.items()}
                sets["KMeans"] = per_class_kmeans(task.X, task.y, size, seed)
                for method, rows in sets.items():
                    results.setdefault(method, []).append(panel_scores(rows, task, seed))
            means = {method: show(name, size, method, scores) for method, scores in results.items()}
            leads.append(means["Condenser"] - means["KMeans"])
        kept = np.random.default_rng(0).permutation(len(task.y))[:FULL_ROWS]
        label = "full data" if len(kept) == len(task.y) else f"{FULL_ROWS:,} real rows"
        show(name, "", label, [panel_scores((task.X[kept], task.y[kept]), task, 0)])
    print(f"\nLead over KMeans: mean {np.mean(leads):.2f} points, least {min(leads):.2f}.")


def shortcuts(options):
    """Contests in which most candidates cannot win or cannot be used."""
    X, _, y, _ = encoded_split("credit_default", options.data, 0)
    X, y = X[:10_000], y[:10_000]
    print_header("Condenser", "Seconds")
    for title, settings in {
        "2,225 per class": {"per_class": 2225},
        "2,225 per class, real_only=True": {"per_class": 2225, "real_only": True},
        "50 per class, real_only=True": {"per_class": 50, "real_only": True},
        "50 per class, max_time=5": {"per_class": 50, "max_time": 5},
    }.items():
        condensers = (Condenser(**settings, random_state=seed) for seed in range(options.seeds))
        seconds = [timed(condenser.fit_resample, X, y)[1] for condenser in condensers]
        print_row(title, f"{np.mean(seconds):.1f}")


PARTS = {"svc": for_svc, "panel": for_panel, "shortcuts": shortcuts}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS)
    parser.add_argument("--tasks", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    options = parser.parse_args()
    print_machine()
    for part in options.only:
        PARTS[part](options)
