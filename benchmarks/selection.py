"""Feature selection: the test error of a boosted model on 10 selected features, and CPU time."""

import os
import time
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_selection import (
    SelectKBest,
    f_classif,
    f_regression,
    mutual_info_classif,
    mutual_info_regression,
)
from sklearn.model_selection import ShuffleSplit

import itlearn as itl
from benchmarks.harness import print_header, print_row

N_SELECTED = 10
SPLIT_COUNTS = {
    "ames": 3,
    "landsat": 3,
    "digits": 3,
    "sonar": 25,
    "ionosphere": 25,
    "hitters": 10,
    "college": 10,
}
#: The target of each regression table, and the unit of its error.
REGRESSION_TARGETS = {
    "ames": ("Sale_Price", 1000),
    "hitters": ("Salary", 1),
    "college": ("Apps", 1),
}
METHODS = ("itlearn", "mrmr-selection", "SelectKBest, F", "SelectKBest, MI")


@lru_cache
def load_table(name):
    directory = Path(os.environ["ITLEARN_DATA"])
    if name == "digits":
        return load_digits(return_X_y=True, as_frame=True)
    if name in REGRESSION_TARGETS:
        table = pd.read_csv(directory / f"tables/{name}.csv", keep_default_na=False, na_values=[""])
        target, unit = REGRESSION_TARGETS[name]
        table = table.dropna(subset=target, ignore_index=True)
        return table.drop(columns=target), table[target] / unit
    table = pd.read_csv(directory / f"classification/{name}.csv")
    return table.drop(columns="label"), table["label"]


def split_table(name, seed):
    X, y = load_table(name)
    train, test = next(ShuffleSplit(1, test_size=0.3, random_state=seed).split(X))
    return X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]


def select_features(method, name, seed):
    """Return the selected names and the CPU time. The peers get text as its mean target."""
    X, y, _, _ = split_table(name, seed)
    text = list(X.select_dtypes(exclude="number"))
    if method == "mrmr-selection":
        import mrmr

        select = mrmr.mrmr_regression if name in REGRESSION_TARGETS else mrmr.mrmr_classif
        X = X.astype(dict.fromkeys(text, object))
        start = time.process_time()
        names = select(X, y, N_SELECTED, cat_features=text, n_jobs=1, show_progress=False)
        return names, time.process_time() - start
    if method == "itlearn":
        selector = itl.InformationSelector(N_SELECTED)
    else:
        X = X.assign(**{c: y.groupby(X[c].fillna("")).transform("mean") for c in text}).fillna(0)
        if method.endswith("F"):
            score = f_regression if name in REGRESSION_TARGETS else f_classif
        else:
            score = mutual_info_regression if name in REGRESSION_TARGETS else mutual_info_classif
            score = partial(score, random_state=0)
        selector = SelectKBest(score, k=N_SELECTED)
    start = time.process_time()
    return list(selector.fit(X, y).get_feature_names_out()), time.process_time() - start


@lru_cache
def compute_test_error(name, seed, features):
    """Return the error rate in percent, or the root mean squared error."""
    X, y, X_test, y_test = split_table(name, seed)
    both = pd.concat([X, X_test])[list(features)]
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    booster = (
        HistGradientBoostingRegressor
        if name in REGRESSION_TARGETS
        else HistGradientBoostingClassifier
    )
    model = booster(random_state=0).fit(both[: len(X)], y)
    predicted = model.predict(both[len(X) :])
    if is_classifier(model):
        return 100 * np.mean(predicted != y_test)
    return np.sqrt(np.mean(np.square(predicted - y_test)))


def measure_method(method, name, seeds):
    """Return the test error of each split, and the median CPU time to select."""
    selections, times = zip(*(select_features(method, name, seed) for seed in seeds), strict=True)
    pairs = zip(seeds, selections, strict=True)
    errors = [compute_test_error(name, seed, tuple(sorted(names))) for seed, names in pairs]
    return np.array(errors), np.median(times)


def main(first_seed=100, split_counts=SPLIT_COUNTS):
    last_column = "Less the best peer's, with its standard error"
    print_header("Test error (CPU seconds to select)", "Table", "Splits", *METHODS, last_column)
    for name, n_splits in split_counts.items():
        seeds = range(first_seed, first_seed + n_splits)
        results = [measure_method(method, name, seeds) for method in METHODS]
        differences = results[0][0] - min((errors for errors, _ in results[1:]), key=np.mean)
        stderr = differences.std(ddof=1) / np.sqrt(n_splits)
        cells = (f"{errors.mean():.4g} ({seconds:.2g})" for errors, seconds in results)
        print_row(name, n_splits, *cells, f"{differences.mean():+.2f} ± {stderr:.2f}")
