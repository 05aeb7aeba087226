"""A comparison of two groups as a table with a row for each edge."""

import numpy as np

from connectome_runtime.analysis.edges import ends
from connectome_runtime.analysis.study import Contrast


def edge_columns(contrast: Contrast, regions: list[str]) -> dict[str, np.ndarray]:
    """What edges.tsv says of every edge in one comparison."""
    main, measured = contrast.main, contrast.measured
    names = np.array(regions, dtype=object)[ends(len(main.t))]
    columns = {
        "region_1": names[0],
        "region_2": names[1],
        "n_reference": main.counts[0],
        "n_group": main.counts[1],
        "mean_reference": main.means[0],
        "mean_group": main.means[1],
        "difference": main.difference,
        "t": main.t,
        "df": main.df,
        "p": main.p,
        "p_corrected": main.corrected,
        "significant": np.where(main.significant, "yes", "no"),
    }
    if measured is not None:
        holds = np.where(main.significant, np.where(contrast.holds, "yes", "no"), "n/a")
        columns |= {"t_measured": measured.t, "p_measured": measured.p, "holds_in_measured": holds}
    return columns


def strongest_first(contrast: Contrast) -> np.ndarray:
    """The tested edges, the significant ones first and then by p."""
    order = np.lexsort((contrast.main.p, ~contrast.main.significant))
    return order[contrast.main.tested[order]]
