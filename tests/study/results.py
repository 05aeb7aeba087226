"""Simulated result folders, in the layout of connectome-run."""

import numpy as np

from connectome_runtime.analysis.edges import ends, to_matrix
from connectome_runtime.io.matrices import write_matrices
from connectome_runtime.io.results import FORMAT_VERSION, write_record

EDGES = 4005
REAL = ends(EDGES).max(0) < 6  # weakened in patients
INVENTED = ends(EDGES).min(0) >= 86  # strengthened in patients, by the model alone


def simulated_edges(people, seed=0):
    """Weights [people, edges] that are as sparse and skewed as a connectome's."""
    rng = np.random.default_rng(seed)
    usual = rng.lognormal(4, 1.5, EDGES) * ((rng.random(EDGES) < 0.3) | REAL | INVENTED)
    return usual * rng.lognormal(0, 0.2, (people, EDGES))


def write_result(folder, generated, measured=None, status="pass", missing=(), **others):
    folder.mkdir(parents=True)
    matrices = {"connectome.tsv": generated, "measured.tsv": measured}
    names = [name for name, edges in matrices.items() if edges is not None]
    for name in names:
        write_matrices(folder / name, to_matrix(matrices[name]))
    qc = {"status": status, "findings": [], "missing_regions": list(missing)}
    write_record(folder, {"format_version": FORMAT_VERSION, "qc": qc, **others}, names)


def write_cohort(folder, people):
    """Results in `folder`/results, of controls and patients by turns. Returns their table."""
    lines = ["participant_id,group,age"]
    for number, measured in enumerate(simulated_edges(people)):
        generated = measured
        if is_patient := number % 2:
            measured = measured * np.where(REAL, 0.4, 1)
            generated = measured * np.where(INVENTED, 2.5, 1)
        write_result(folder / "results" / f"sub-{number:03}_dwi", generated, measured)
        lines.append(f"{number:03},{'AD' if is_patient else 'NC'},{60 + number * 7 % 23}")
    (folder / "participants.csv").write_text("\n".join(lines), encoding="utf-8")
    return folder / "participants.csv"
