import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectome_runtime.errors import InputError
from connectome_training.splits import cross_validation, hold_out


@given(st.lists(st.sampled_from("abcdefgh"), min_size=3).filter(lambda p: len(set(p)) >= 3))
def test_nobody_is_on_both_sides_and_everyone_is_tested_once(people):
    people = np.array(people)
    folds = cross_validation(people, 3)
    for split in [*folds, hold_out(people)]:
        assert len(split.train) and len(split.test)
        assert not set(people[split.train]) & set(people[split.test])
        assert len(split.train) + len(split.test) == len(people)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(people)))


def test_labels_are_stratified():
    people, labels = np.arange(50), np.arange(50) % 5 == 0
    for split in [*cross_validation(people, 5, labels), hold_out(people, 0.2, labels)]:
        assert (len(split.test), labels[split.test].sum()) == (10, 2)


def test_too_few_people():
    with pytest.raises(InputError, match="5 folds of 2 people"):
        cross_validation(["a", "b", "a"], 5)
    with pytest.raises(InputError, match="two people"):
        hold_out(["a", "a"])
