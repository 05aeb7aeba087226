"""A map of the scans in two dimensions."""

import numpy as np

from connectome_runtime.analysis.edges import compressed

MIN_SCANS = 6
COMPONENTS = 50


def tsne(values: np.ndarray, seed: int = 0) -> np.ndarray | None:
    """t-SNE of the leading principal components of [scans, edges]. None for too few scans."""
    if len(values) < MIN_SCANS:
        return None
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    count = min(COMPONENTS, len(values) - 1, values.shape[1])
    components = PCA(count, random_state=seed).fit_transform(compressed(values))
    perplexity = min(30.0, (len(values) - 1) / 3)
    model = TSNE(perplexity=perplexity, max_iter=500, angle=0.8, random_state=seed)
    return model.fit_transform(components / components[:, 0].std())
