"""How well the edges tell the groups apart, on people whom the classifier has not seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from connectome_runtime.analysis.edges import known_mean
from connectome_runtime.analysis.reliability import person_means

FOLDS = 5
MIN_PEOPLE = 5  # in each group, so that every fold tests them all


@dataclass(frozen=True)
class Scores:
    """Precision, recall and F1 are plain means over the groups: recall is balanced accuracy."""

    accuracy: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False)
class Classification:
    classes: list[str]
    confusion: np.ndarray  # [true, predicted], in people, averaged over the repeats
    repeats: int

    @property
    def scores(self) -> Scores:
        return _from_confusion(self.confusion)

    @property
    def majority(self) -> Scores:
        """The scores of always answering with the largest group."""
        sizes = self.confusion.sum(1)
        return _from_confusion(np.outer(sizes, np.arange(len(sizes)) == sizes.argmax()))

    @property
    def recall_interval(self) -> tuple[float, float]:
        """An approximate 95% interval, from the number of people (after Agresti and Caffo)."""
        added = 2 / len(self.classes)
        sizes = self.confusion.sum(1) + 2 * added
        recalls = (np.diag(self.confusion) + added) / sizes
        half = 1.96 * np.sqrt(np.sum(recalls * (1 - recalls) / sizes)) / len(sizes)
        return max(float(recalls.mean() - half), 0.0), min(float(recalls.mean() + half), 1.0)

    @property
    def above_chance(self) -> bool:
        return self.recall_interval[0] > 1 / len(self.classes)


def scores(
    truth: Sequence[object] | np.ndarray, predicted: Sequence[object] | np.ndarray
) -> Scores:
    """The four scores of some predictions."""
    return _from_confusion(_confusion(np.unique([*truth, *predicted]), truth, predicted))


def cross_validate(
    values: np.ndarray,
    groups: np.ndarray,
    people: np.ndarray,
    covariates: np.ndarray | None = None,
    seed: int = 0,
) -> Classification:
    """Logistic regression on `values` [scans, edges], in five folds of people.

    A person's scans in one group are averaged. Small studies are split three times over.
    """
    classes, group = np.unique(groups, return_inverse=True)
    person = np.unique(people, return_inverse=True)[1]
    units = person * len(classes) + group
    person, group = np.divmod(np.unique(units), len(classes))
    values = person_means(values, units).astype(np.float32)
    extras = np.empty((len(values), 0)) if covariates is None else person_means(covariates, units)
    repeats = 3 if len(values) <= 200 else 1
    confusion = np.zeros((len(classes),) * 2)
    for test in _test_folds(person, group, repeats, seed):
        features = standardised(values, ~test, extras)
        predicted = logistic(features[~test], group[~test], features[test])
        confusion += _confusion(np.arange(len(classes)), group[test], predicted)
    return Classification(classes.tolist(), confusion / repeats, repeats)


def standardised(
    values: np.ndarray, train: np.ndarray, covariates: np.ndarray | None = None
) -> np.ndarray:
    """Edges without the covariates' effect and of unit spread, as judged by the `train` rows.

    A missing value takes the mean. Edges that do not vary are dropped.
    """
    mean = known_mean(values[train]).astype(values.dtype)
    centred = values - mean
    missing = np.isnan(centred)
    centred[missing] = 0
    if covariates is not None and covariates.size:
        terms = covariates - covariates[train].mean(0)
        terms /= np.maximum(np.abs(terms).max(0), 1e-30)
        inverse = np.linalg.pinv(terms[train], rtol=1e-9).astype(values.dtype)
        centred -= terms.astype(values.dtype) @ (inverse @ centred[train])
        centred[missing] = 0
    spread = centred[train].std(0)
    varies = spread > 1e-6 * np.abs(mean)
    return centred[:, varies] / spread[varies]


def logistic(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The predictions of L2 logistic regression (C = 1) in which each group weighs the same."""
    from sklearn.linear_model import LogisticRegression

    if not train.shape[1]:
        return np.full(len(test), labels[0])
    model = LogisticRegression(class_weight="balanced", max_iter=1000)
    return model.fit(train, labels).predict(test)


def _test_folds(
    person: np.ndarray, group: np.ndarray, repeats: int, seed: int
) -> Iterator[np.ndarray]:
    from sklearn.model_selection import StratifiedGroupKFold

    for repeat in range(repeats):
        folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed + repeat)
        for _, test in folds.split(group, group, person):
            yield np.isin(np.arange(len(group)), test)


def _confusion(
    classes: np.ndarray,
    truth: Sequence[object] | np.ndarray,
    predicted: Sequence[object] | np.ndarray,
) -> np.ndarray:
    is_true, is_predicted = (
        np.asarray(labels)[:, None] == classes for labels in (truth, predicted)
    )
    return is_true.T.astype(float) @ is_predicted


def _from_confusion(confusion: np.ndarray) -> Scores:
    right, actual, called = np.diag(confusion), confusion.sum(1), confusion.sum(0)
    shares = (right / np.maximum(total, 1e-9) for total in (called, actual, (actual + called) / 2))
    return Scores(float(right.sum() / actual.sum()), *(float(share.mean()) for share in shares))
