"""The automatic models on small tables, on pictures and on text, beside the peers."""

import warnings

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from tables import CLASSES, encoded_split, load_table
from tasks import arguments, load_task, print_header, print_machine, print_row, timed

from corelet import CoresetClassifier, CoresetSVC
from corelet.model_file import file_size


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


PARTS = {part.__name__: part for part in (small, pictures, text)}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS).parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in options.only:
        PARTS[part](options)
