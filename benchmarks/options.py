"""What refining, tuning and the automatic schedule buy."""

import warnings
from pathlib import Path

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from tasks import arguments, load_task, print_header, print_machine, print_row, timed

from corelet import CoresetSearchCV, CoresetSVC, GradientMatching
from corelet.experiments import kmnist, synthetic
from corelet.report.figures import canvas, log_axis, render

REFINED = {"ijcnn1": 30, "fashion": 100, "mnist": 100}
SIZES = (30, 100, 300)
LENGTHS = (1, 2, 3, 5, 7, 10, 15, 20, 30)


def fitted(task, **settings):
    model = CoresetSVC(task.C, gamma=task.gamma, **settings)
    seconds = timed(model.fit, task.X, task.y)[1]
    return 100 * model.score(task.X_test, task.y_test), seconds


def refine(options):
    print_header("Task", "Points", "Accuracy", "With `refine=True`", "Slowest refined fit, s")
    for name, size in REFINED.items():
        task = load_task(name, options.data)
        plain, refined = (
            np.array(
                [
                    fitted(task, n_core=size, refine=on, random_state=seed)
                    for seed in range(options.seeds)
                ]
            )
            for on in (False, True)
        )
        print_row(
            name,
            size,
            f"{plain[:, 0].mean():.2f}",
            f"{refined[:, 0].mean():.2f}",
            f"{refined[:, 1].max():.1f}",
        )


def figure(options):
    from sklearnex.svm import SVC

    with canvas(len(REFINED), (3.3, 3.0)) as (picture, panels):
        for axes, name in zip(panels, REFINED, strict=True):
            task = load_task(name, options.data)
            for label, on in (("corelet, refine=True", True), ("corelet", False)):
                axes.plot(
                    SIZES,
                    [fitted(task, n_core=m, refine=on, random_state=0)[0] for m in SIZES],
                    "o-",
                    ms=4,
                    label=label,
                )
            pipelines = [
                make_pipeline(
                    Nystroem(gamma=task.gamma, n_components=m, random_state=0), LinearSVC(C=task.C)
                )
                for m in SIZES
            ]
            axes.plot(
                SIZES,
                [100 * p.fit(task.X, task.y).score(task.X_test, task.y_test) for p in pipelines],
                "o-",
                ms=4,
                label="Nystroem + LinearSVC",
            )
            svc = SVC(C=task.C, gamma=task.gamma, cache_size=4000).fit(task.X, task.y)
            axes.plot(
                len(svc.support_),
                100 * svc.score(task.X_test, task.y_test),
                "k*",
                ms=10,
                label="SVC",
            )
            axes.set(
                title={"mnist": "MNIST", "fashion": "Fashion-MNIST"}.get(name, name),
                xlabel="Points in the model",
            )
            log_axis(axes.xaxis)
        panels[0].set_ylabel("Test accuracy, %")
        picture.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    options.figure.write_bytes(render(picture))


def tuning(options):
    print_header("Task", "Search", "Chosen", "Accuracy", "Seconds", "Times faster")
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for name in ("ijcnn1", "letter"):
        task = load_task(name, options.data)
        grid = {"C": [1, 10, 100], "gamma": [factor / task.X.shape[1] for factor in (0.25, 1, 4)]}
        peer = GridSearchCV(SVC(cache_size=2000), grid, cv=folds, n_jobs=-1)
        ours = [
            CoresetSearchCV(CoresetSVC(random_state=seed), grid, cv=folds)
            for seed in range(options.seeds)
        ]
        times = [timed(search.fit, task.X, task.y)[1] for search in (peer, *ours)]
        for search, seconds in zip((peer, *ours), times, strict=True):
            chosen = ", ".join(f"{key} = {value:.3g}" for key, value in search.best_params_.items())
            accuracy = 100 * search.score(task.X_test, task.y_test)
            print_row(
                name,
                type(search).__name__,
                chosen,
                f"{accuracy:.2f}",
                f"{seconds:.1f}",
                f"{times[0] / seconds:.1f}",
            )


def schedule(options):
    task, n_runs = load_task("fashion", options.data), max(options.seeds, 5)
    problems = {
        "KMNIST, 0 and 1": (
            kmnist.load_splits(options.data, n_runs)[0],
            kmnist.SETTINGS | {"one_vs_rest": True},
        )
    }
    for pair in ((0, 6), (5, 7)):
        rows, test = np.isin(task.y, pair), np.isin(task.y_test, pair)
        scale = StandardScaler().fit(task.X[rows]).transform
        split = scale(task.X[rows]), task.y[rows], scale(task.X_test[test]), task.y_test[test]
        problems[f"Fashion-MNIST, {pair[0]} and {pair[1]}"] = [split] * n_runs, kmnist.SETTINGS
    problems["synthetic"] = synthetic.draw_splits(np.eye(500)[0], n_runs), synthetic.SETTINGS

    print_header("Data", "Rates", "30 steps", "Best fixed length", "Its accuracy", '`"auto"`')
    for name, (splits, published) in problems.items():
        for label, settings in (("the paper's", published), ("default", {})):
            scores = {}
            for length in (*LENGTHS, "auto"):
                models = (
                    GradientMatching(**settings | {"n_steps": length, "random_state": seed})
                    for seed in range(n_runs)
                )
                scores[length] = 100 * np.mean(
                    [m.fit(*s[:2]).score(*s[2:]) for m, s in zip(models, splits, strict=True)]
                )
            best = max(LENGTHS, key=scores.get)
            print_row(
                name,
                label,
                f"{scores[30]:.1f}",
                best,
                f"{scores[best]:.1f}",
                f"{scores['auto']:.1f}",
            )


PARTS = {"refine": refine, "figure": figure, "tuning": tuning, "schedule": schedule}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS)
    parser.add_argument("--figure", type=Path, default=Path("docs/images/accuracy-by-size.png"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in options.only:
        PARTS[part](options)
