"""The automatic models on 17 tables, on small tables, on pictures and on text, beside the peers."""

import pickle
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
from isolation import isolated
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from tables import CLASSES, NUMBERS, encoded_split, load_table, split_table
from tasks import arguments, load_task, print_header, print_machine, print_row, timed

from corelet import CoresetClassifier, CoresetRegressor, CoresetSVC
from corelet.model_file import file_size

FIGURE = Path(__file__).parent.parent / "docs" / "images" / "score-by-bytes.png"


def ours(X, y, has_classes, seed, max_size=None):
    kind = CoresetClassifier if has_classes else CoresetRegressor
    return kind(max_size, random_state=seed).fit(X, y)


def lightgbm(X, y, has_classes, seed):
    import lightgbm

    kind = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
    settings = {"num_leaves": 63, "learning_rate": 0.05, "n_estimators": 2000, "verbose": -1}
    shares = {"subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8}
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=seed)
    stop = lightgbm.early_stopping(50, verbose=False)
    model = kind(**settings, **shares, n_jobs=-1, random_state=seed)
    return model.fit(X, y, eval_set=[(X_held, y_held)], callbacks=[stop])


def catboost(X, y, has_classes, seed):
    import catboost

    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    model = kind(verbose=0, allow_writing_files=False, random_seed=seed)
    return model.fit(X, y, cat_features=list(X.select_dtypes("category")))


def histogram(X, y, has_classes, seed):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor
    return kind(random_state=seed).fit(X, y)


def xrfm(X, y, has_classes, seed):
    from xrfm import xRFM

    y = y if has_classes else y.astype(np.float32)
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=seed)
    model = xRFM(device="cpu", tuning_metric="brier" if has_classes else "mse", verbose=False)
    model.fit(X, y, X_held, y_held)
    return model


MODELS = {
    "corelet": ours,
    "corelet, 32 kB": lambda *given: ours(*given, "32kB"),
    "LightGBM": lightgbm,
    "CatBoost": catboost,
    "HistGradientBoosting": histogram,
    "xRFM": xrfm,
}
MEASURES = {
    "Score": ".2f",
    "AUC": ".2f",
    "Log loss": ".4f",
    "Fit, s": ".1f",
    "Predict, µs a row": ".1f",
    "Size, kB": ",.0f",
}


def measure(name, method, data, seed):
    """The ``MEASURES``. Sizes are of our model file, LightGBM's text, and the others' pickles."""
    X, X_test, y, y_test = (encoded_split if method == "xRFM" else split_table)(name, data, seed)
    has_classes = name in CLASSES
    if "corelet" in method:  # Every library loads its code before the clock starts.
        ours(X[:200], np.arange(200) % 2, True, 0)
    else:
        import_module("sklearn.ensemble" if "Hist" in method else method.lower())
    yield
    model, seconds = timed(MODELS[method], X, y, has_classes, seed)
    yield
    model.predict(X_test[:2000])
    guesses, predicting = timed(model.predict, X_test)
    auc = loss = np.nan
    if has_classes and y.max() == 1:
        chances = model.predict_proba(X_test)[:, 1]
        auc, loss = 100 * roc_auc_score(y_test, chances), log_loss(y_test, chances)
    score = np.mean(np.ravel(guesses) == y_test) if has_classes else r2_score(y_test, guesses)
    if method == "LightGBM":
        size = len(model.booster_.model_to_string())
    elif "corelet" in method:
        size = file_size(model)
    else:
        size = len(pickle.dumps(model.get_state_dict() if method == "xRFM" else model))
    yield 100 * score, auc, loss, seconds, 1e6 * predicting / len(y_test), size / 1000


def mean_of_splits(name, method, options):
    """NaN throughout if a fit passes the time limit."""
    limit, runs = {"CatBoost": options.limit, "xRFM": options.xrfm_limit}.get(method), []
    for seed in range(options.seeds):
        job = name, method, options.data, seed
        if (
            run := isolated(measure, *job, limit=limit) if limit else list(measure(*job))[-1]
        ) is None:
            return np.full(len(MEASURES), np.nan)
        runs.append(run)
    return np.mean(runs, axis=0)


def cells(values):
    pairs = zip(values, MEASURES.values(), strict=True)
    return ["" if np.isnan(value) else format(value, form) for value, form in pairs]


def tables(options):
    print_header("Table", "Model", *MEASURES)
    results = {method: [] for method in options.models}
    for name in CLASSES + NUMBERS:
        for method, own in results.items():
            own.append(mean_of_splits(name, method, options))
            print_row(name, method + ", stopped" * bool(np.isnan(own[-1][0])), *cells(own[-1]))
    results = {method: np.array(own) for method, own in results.items()}
    compare(results)
    draw(results)


def compare(results):
    """Each model beside corelet, on the tables where it finished."""
    names = ("Accuracy", "R²", "AUC", "Log loss", "Fit, s", "Size, kB")
    print_header("corelet / the other", "Tables", *names)
    is_class = np.arange(len(CLASSES + NUMBERS)) < len(CLASSES)
    for method, theirs in list(results.items())[1:]:
        done, means = ~np.isnan(theirs[:, 0]), []
        if not done.any():
            continue
        for own in (results["corelet"], theirs):
            scores = own[done & is_class, 0].mean(), own[done & ~is_class, 0].mean()
            means.append(
                [
                    *scores,
                    *np.nanmean(own[done, 1:3], 0),
                    *np.exp(np.log(own[done][:, [3, 5]]).mean(0)),
                ]
            )
        forms = (".2f", ".2f", ".2f", ".4f", ".1f", ",.0f")
        print_row(
            method,
            done.sum(),
            *(f"{a:{form}} / {b:{form}}" for a, b, form in zip(*means, forms, strict=True)),
        )
    n_near = (results["corelet, 32 kB"][:, 0] >= results["LightGBM"][:, 0] - 1).sum()
    print(f"\nAt 32 kB, {n_near} tables are within 1 point of LightGBM.")


def draw(results):
    from corelet.report.figures import canvas, log_axis, render

    with canvas(size=(7.5, 4)) as (figure, axes):
        for method, own in results.items():
            axes.scatter(own[:, 5], own[:, 0] - results["LightGBM"][:, 0], 18, label=method)
        axes.set(xlabel="Size of the model, kB", ylabel="Score less LightGBM's, points")
        axes.set_yscale("symlog", linthresh=1)
        axes.set_yticks([-10, -3, -1, 0, 1, 3, 10], ["−10", "−3", "−1", "0", "+1", "+3", "+10"])
        log_axis(axes.xaxis)
        figure.legend(loc="outside upper center", ncols=3)
    FIGURE.write_bytes(render(figure))


def small(options):
    sizes = (100, 500, 2000)
    print_header("Table", *(f"{size:,} rows: automatic / CoresetSVC" for size in sizes))
    for name in CLASSES:
        scores = np.zeros((len(sizes), 2))
        for seed in range(options.seeds):
            X, X_test, y, y_test = encoded_split(name, options.data, seed)
            for at, size in enumerate(sizes):
                for which, kind in enumerate((CoresetClassifier, CoresetSVC)):
                    model = kind(random_state=seed).fit(X[:size], y[:size])
                    scores[at, which] += (
                        100 * model.score(X_test[:5000], y_test[:5000]) / options.seeds
                    )
        print_row(name, *(f"{automatic:.1f} / {plain:.1f}" for automatic, plain in scores))


def pictures(options):
    from sklearnex.svm import SVC

    print_header("Task", "Model", "Accuracy", "Fit, s", "Size, kB")
    for name in ("fashion", "mnist"):
        task = load_task(name, options.data)
        settings = {"image_shape=(28, 28)": {"image_shape": (28, 28)}}
        settings |= {'max_size="84kB"': {"max_size": "84kB"}} if name == "mnist" else {}
        for title, own in settings.items():
            runs = []
            for seed in range(options.seeds):
                model, seconds = timed(
                    CoresetClassifier(random_state=seed, **own).fit, task.X, task.y
                )
                runs.append(
                    (100 * model.score(task.X_test, task.y_test), seconds, file_size(model) / 1000)
                )
            print_row(name, title, *map(format, np.mean(runs, axis=0), (".2f", ".1f", ",.0f")))
        peer, seconds = timed(SVC(C=task.C, gamma=task.gamma, cache_size=4000).fit, task.X, task.y)
        print_row(
            name,
            "intelex SVC",
            f"{100 * peer.score(task.X_test, task.y_test):.2f}",
            f"{seconds:.1f}",
            "",
        )


def text(options):
    X, y = load_table("banking77", options.data)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    models = {
        "CoresetClassifier": (CoresetClassifier(random_state=0), X),
        "TF-IDF of words, LinearSVC": (make_pipeline(TfidfVectorizer(), LinearSVC()), X.iloc[:, 0]),
        "TF-IDF of words and characters, LinearSVC": (
            make_pipeline(make_union(words, letters), LinearSVC()),
            X.iloc[:, 0],
        ),
    }
    print_header("banking77", "Accuracy", "Fit, s")
    for title, (model, rows) in models.items():
        seconds = timed(model.fit, rows[:-3080], y[:-3080])[1]
        print_row(title, f"{100 * model.score(rows[-3080:], y[-3080:]):.2f}", f"{seconds:.1f}")


PARTS = {part.__name__: part for part in (tables, small, pictures, text)}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--limit", type=int, default=60, help="seconds allowed to CatBoost")
    parser.add_argument("--xrfm-limit", type=int, default=15, help="seconds allowed to xRFM")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in options.only:
        PARTS[part](options)
