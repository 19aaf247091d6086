"""The 17 tables, raw or encoded."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from corelet import TableEncoder

CLASSES = ["magic04", "electricity", "house_16H", "credit_default", "bank_full", "shoppers"]
CLASSES += ["grid_stability", "adult", "letter", "covtype", "krk_chess"]
NUMBERS = ["california", "diamonds", "bike_hour", "protein", "kin40k", "elevators"]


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
    else:
        table = pd.read_csv(data / "tables" / f"{name}.csv.gz")
    X, y = table.drop(columns="target"), table.target.to_numpy()
    if name != "banking77":
        X = X.astype({column: "category" for column in X if X[column].dtype.kind == "O"})
    return X, y.astype(float) if name in NUMBERS else np.unique(y, return_inverse=True)[1]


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
