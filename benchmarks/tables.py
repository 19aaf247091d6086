"""The 17 large tables and the 23 everyday ones, raw or encoded."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from corelet import TableEncoder

CLASSES = ["magic04", "electricity", "house_16H", "credit_default", "bank_full", "shoppers"]
CLASSES += ["grid_stability", "adult", "letter", "covtype", "krk_chess"]
NUMBERS = ["california", "diamonds", "bike_hour", "protein", "kin40k", "elevators"]
LARGE = CLASSES + NUMBERS
SUITE_NUMBERS = ["airfoil", "concrete", "fiat500", "hotel_rates", "insurance", "melbourne", "pol"]
SUITE_NUMBERS += ["wine_quality"]
SUITE = ["amazon_access", "bank_churn", "churn", "coil2000", "coupon", "credit_g", "give_me_credit"]
SUITE += ["grants", "heloc", "maternal_health", "mic", "pima", "polish_bankruptcy", "splice"]
SUITE += ["students_dropout", *SUITE_NUMBERS]


def has_classes(name):
    return name not in NUMBERS + SUITE_NUMBERS


def load_table(name, data):
    """A raw frame, with its text as categories, and the target."""
    if name == "adult":
        table = pd.read_csv(
            data / "adult-train.csv.gz", header=None, skipinitialspace=True
        ).add_prefix("c")
        table = table.rename(columns={"c14": "target"})
    elif name == "letter":
        table = pd.read_csv(data / "letter.csv").rename(columns={"lettr": "target"})
    elif name == "covtype":
        parts = [np.load(data / f"covtype-100k-{part}.npz") for part in ("train", "test")]
        X, y = (np.concatenate([part[key] for part in parts]) for key in "Xy")
        table = pd.DataFrame(X).add_prefix("c").assign(target=y)
    elif name in SUITE:
        file = data / "suite" / f"{name}.csv.gz"
        table = pd.read_csv(file, keep_default_na=False, na_values=[""]).dropna(subset="target")
    else:
        table = pd.read_csv(data / "tables" / f"{name}.csv.gz")
    X, y = table.drop(columns="target"), table.target.to_numpy()
    if name != "banking77":
        X = X.astype({column: "category" for column in X if X[column].dtype.kind == "O"})
    return X, np.unique(y, return_inverse=True)[1] if has_classes(name) else y.astype(float)


def split_table(name, data, seed):
    """Training rows, test rows, and their targets."""
    return train_test_split(*load_table(name, data), test_size=0.2, random_state=seed)


def encoded_split(name, data, seed):
    """The same with one-hot categories, and with numbers and quantities standardised."""
    X, X_test, y, y_test = split_table(name, data, seed)
    encoder = TableEncoder().fit(X)
    if name in NUMBERS:
        y, y_test = ((part - y.mean()) / y.std() for part in (y, y_test))
    return encoder.transform(X), encoder.transform(X_test), y, y_test


def sampled_split(name, data):
    """At most 20,000 rows, split 70/30. Numbers are standardised, and tiny classes left out."""
    X, y = load_table(name, data)
    X = X.reset_index(drop=True).sample(min(len(X), 20_000), random_state=0)
    X, y = X.set_axis([f"c{at}" for at in range(X.shape[1])], axis=1), y[X.index]
    X = X.astype({column: float for column in X if X[column].dtype == bool})
    if not has_classes(name):
        return train_test_split(X, (y - y.mean()) / y.std(), test_size=0.3, random_state=0)
    is_kept = np.bincount(y)[y] >= 10
    X, y = X[is_kept], np.unique(y[is_kept], return_inverse=True)[1]
    return train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)
