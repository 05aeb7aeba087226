"""One linear model for each edge, fitted to the people who have that edge."""

import numpy as np

TOLERANCE = 1e-9


class EdgeModels:
    """`values[:, edge] ~ predictor + nuisance`, by least squares, with NaN for a missing value.

    The nuisance is removed once. The t statistics of many predictors, such as the permutations of
    one, then cost a few matrix products, however many patterns of missing values there are.
    """

    def __init__(self, values: np.ndarray, nuisance: np.ndarray) -> None:
        known = ~np.isnan(values)
        packed = np.ascontiguousarray(np.packbits(known, axis=0).T)
        _, first, self._pattern = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        self._masks = known[:, first].astype(float)
        self._basis = orthonormal(nuisance)
        rank = self._basis.shape[1]
        products = (self._basis[:, :, None] * self._basis[:, None, :]).reshape(len(values), -1)
        grams = (self._masks.T @ products).reshape(len(first), rank, rank)
        sizes, axes = np.linalg.eigh(grams)
        spanned = sizes > TOLERANCE
        # Times the basis, this is orthonormal over each pattern's own people.
        self._whitening = axes / np.sqrt(np.where(spanned, sizes, np.inf))[:, None, :]
        self.df = (self._masks.sum(0) - spanned.sum(1) - 1)[self._pattern]

        residuals = np.where(known, values, 0).astype(float, copy=False)
        total = np.einsum("ne,ne->e", residuals, residuals)
        inverses = (self._whitening @ self._whitening.mT)[self._pattern]
        residuals -= self._basis @ np.einsum("eij,je->ie", inverses, self._basis.T @ residuals)
        residuals *= known
        left = np.einsum("ne,ne->e", residuals, residuals)
        self._norms = np.sqrt(np.where((left > 1e-13 * total) & (self.df > 0), left, np.inf))
        self._directions = residuals / self._norms
        self._single = self._directions.astype(np.float32)

    def adjusted(self, predictor: np.ndarray) -> np.ndarray:
        """The part of a predictor that the nuisance does not explain."""
        return predictor - self._basis @ (self._basis.T @ predictor)

    def fit(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each edge's coefficient and t statistic: NaN where there is nothing to estimate."""
        norms = self._predictor_norms(predictor[None])[0, self._pattern]
        usable = np.isfinite(norms) & np.isfinite(self._norms)
        correlation = np.where(usable, predictor @ self._directions / norms, np.nan)
        return correlation / norms * self._norms, _t(correlation, self.df)

    def null(self, predictors: np.ndarray) -> np.ndarray:
        """The t statistics [predictors, edges], in single precision and zero where undefined."""
        correlation = predictors.astype(np.float32) @ self._single
        correlation /= self._predictor_norms(predictors).astype(np.float32)[:, self._pattern]
        return _t(correlation, self.df.astype(np.float32))

    def _predictor_norms(self, predictors: np.ndarray) -> np.ndarray:
        """[predictors, patterns]: the length left without the nuisance, or infinity if none is."""
        total = predictors**2 @ self._masks
        weighted = (predictors[:, None, :] * self._basis.T).reshape(-1, len(self._basis))
        overlap = (self._masks.T @ weighted.T).reshape(self._masks.shape[1], len(predictors), -1)
        left = total - np.square(overlap @ self._whitening).sum(2).T
        return np.sqrt(np.where(left > TOLERANCE * total, left, np.inf))


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of what the columns span, whatever their units."""
    lengths = np.linalg.norm(columns, axis=0)
    basis, sizes, _ = np.linalg.svd(columns / np.where(lengths, lengths, 1), full_matrices=False)
    return basis[:, sizes > TOLERANCE]


def _t(correlation: np.ndarray, df: np.ndarray) -> np.ndarray:
    """From a partial correlation. A perfect fit gives a large number, not infinity."""
    return correlation * np.sqrt(np.maximum(df, 0) / np.maximum(1 - correlation**2, 1e-7))
