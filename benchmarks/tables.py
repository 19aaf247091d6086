"""The 17 tables, and the peers as they are set for them."""

import numpy as np
import pandas as pd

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
