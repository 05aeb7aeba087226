from dataclasses import replace

import numpy as np
import pytest

from connectome_runtime.errors import InputError
from connectome_runtime.inference.features import CROSSING
from connectome_runtime.simulation import lesions
from connectome_training.data.example import load_examples, save_examples
from connectome_training.data.pairs import LESION_CYCLE, variant_pairs
from connectome_training.data.prior import Prior
from connectome_training.data.sources import classes_of, find_sources
from connectome_training.diffuser.train import choose_left_out, without
from tests.diffuser.support import toy_example


def test_the_prior_counts_a_person_once_and_leaves_out_damage_and_the_person_asked():
    a, b, c = toy_example("a", 1), toy_example("b", 3), toy_example("c", 8)
    c.target[0] = np.nan
    prior = Prior([a, a, a, b, c, toy_example("b", 0, lesion="ball")])
    assert prior.without("c")[0] == pytest.approx((a.target + b.target) / 2)
    assert prior.without("c")[1] == pytest.approx((b.target - a.target) / 2, abs=1e-5)
    assert prior.without("a")[0, 0] == pytest.approx(b.target[0])


def test_leaving_a_person_out_drops_the_directions_that_they_lent():
    examples = [toy_example("a"), toy_example("b", donors=("a", "c")), toy_example("b")]
    assert without(examples, {"a"}) == examples[2:]


def test_examples_survive_the_cache(tmp_path):
    examples = [toy_example("a b", donors=("c d", "e")), toy_example("f", variant=3, lesion="ball")]
    save_examples(tmp_path / "examples.npz", examples)
    for saved, example in zip(load_examples(tmp_path / "examples.npz"), examples, strict=True):
        np.testing.assert_equal(vars(saved), vars(example))


def test_a_damaged_variant_has_the_damage_in_its_inputs_and_its_target(head, monkeypatch):
    whole = lesions.callosum()
    monkeypatch.setattr(lesions, "callosum", lambda *_: whole)
    assert "leucotomy" not in LESION_CYCLE
    variant = LESION_CYCLE.index("callosum")
    full, *others = variant_pairs(head, variant, {}, np.random.default_rng(0))
    intact = head.measurement.tracts.weights[CROSSING].sum()
    for logs in (full.target, full.anatomy[:, :90], others[0].anatomy[:, :90]):
        assert np.expm1(logs[CROSSING]).sum() < intact / 4
    errors = [np.mean((e.anatomy[:, :90] - e.target) ** 2) for e in (full, *others)]
    assert 0 < errors[0] < min(errors[1:])
    assert np.linalg.norm(np.diff(full.fibres, axis=1), axis=2) == pytest.approx(3.2, abs=0.4)


def test_scans_find_their_people_diagnoses_and_references(tmp_path):
    names = ["sub-01/ses-a/sub-01_ses-a_dwi", "sub-01/ses-b/sub-01_ses-b_dwi", "sub-02/sub-02_dwi"]
    scans = [tmp_path / f"{name}.nii.gz" for name in names]
    assert [source.person for source in find_sources(scans)] == ["sub-01", "sub-01", "sub-02"]

    table = tmp_path / "people.csv"
    table.write_text("Participant ID;Diagnosis\r\n02;n/a\r\n01;AD\r\n", encoding="utf-8-sig")
    np.savetxt(tmp_path / "sub-01_ses-b_dwi.csv", np.full((90, 90), 2), delimiter=",")
    first, second, third = find_sources(scans, tmp_path, table)
    assert (first.diagnosis, second.diagnosis, third.diagnosis) == ("AD", "AD", "")
    assert first.person == second.person != third.person
    assert first.reference is None and second.reference.sum() == 2 * 90 * 89


def test_faults_in_a_cohort_are_named(tmp_path):
    scans, table = [tmp_path / name / "dwi.nii" for name in "abc"], tmp_path / "people.tsv"
    table.write_text("id\tgroup\na\tAD\nb\tNC\n")
    with pytest.raises(InputError, match="no row for the scan 'c/dwi'"):
        find_sources(scans, participants=table)
    with pytest.raises(InputError, match="holds no scan's reference"):
        find_sources(scans, tmp_path)
    np.savetxt(tmp_path / "b.tsv", np.ones((116, 116)))
    with pytest.raises(InputError, match="one 90 x 90 matrix"):
        find_sources(scans, tmp_path)
    sources = find_sources(scans)
    with pytest.raises(InputError, match="only one person has the diagnosis 'B'"):
        classes_of([replace(s, diagnosis=d) for s, d in zip(sources, "AAB", strict=True)])
    with pytest.raises(InputError, match="at least 3 people, not 2"):
        choose_left_out(sources[:2], None)
    with pytest.raises(InputError, match="leave one to train on"):
        choose_left_out(sources, 2)
