import itertools

import networkx as nx
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn import metrics

from connectome_runtime.analysis import comparison, corrections
from connectome_runtime.analysis.classification import cross_validate, scores
from connectome_runtime.analysis.comparison import Correction, compare
from connectome_runtime.analysis.edges import ends, to_edges
from connectome_runtime.analysis.linear import EdgeModels
from connectome_runtime.analysis.reliability import icc, reliability
from connectome_runtime.errors import InputError

PAIR = ("a", "b")
CORRECTED = [Correction.FDR, Correction.FWE, Correction.NBS]


def groups(first, second):
    return np.repeat(PAIR, [first, second])


def options(correction, permutations=300, **others):
    return comparison.Testing(correction, permutations=permutations, **others)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_without_covariates_it_is_scipys_t_test_leaving_out_the_missing(rng):
    values = rng.lognormal(size=(30, 45))
    values[rng.random(values.shape) < 0.1] = np.nan
    found = compare(values, groups(12, 18), PAIR)
    expected = stats.ttest_ind(values[12:], values[:12], nan_policy="omit")
    np.testing.assert_allclose(found.t, expected.statistic, rtol=1e-9)
    np.testing.assert_allclose(found.p, expected.pvalue, rtol=1e-9)
    np.testing.assert_allclose(found.means[0], np.nanmean(values[:12], 0))


@pytest.mark.filterwarnings("ignore:.*rank-deficient")
def test_with_covariates_it_is_statsmodels_ols(rng):
    values, site = rng.normal(5, size=(40, 10)), np.arange(40) % 3
    covariates = np.column_stack([rng.normal(1.4e6, 1e5, 40), np.eye(3)[site]])
    values[rng.random(values.shape) < 0.1] = np.nan
    values[site == 2, 0] = np.nan  # this edge loses a whole site, and so one term
    found = compare(values, groups(20, 20), PAIR, covariates=covariates)
    design = np.column_stack([np.arange(40) >= 20, covariates])
    for edge, column in enumerate(values.T):
        fit = sm.OLS(column, design, missing="drop").fit()
        ours = [found.difference[edge], found.t[edge], found.p[edge], found.df[edge]]
        theirs = [fit.params[0], fit.tvalues[0], fit.pvalues[0], fit.df_resid]
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_the_batched_null_equals_single_fits(rng):
    values, predictors = rng.normal(size=(25, 20)), rng.normal(size=(4, 25))
    values[rng.random(values.shape) < 0.2] = np.nan
    models = EdgeModels(values, np.column_stack([np.ones(25), rng.normal(size=25)]))
    expected = [models.fit(predictor)[1] for predictor in predictors]
    np.testing.assert_allclose(models.null(predictors), expected, atol=1e-4)


def test_people_in_both_groups_get_scipys_paired_test(rng):
    values = rng.normal(size=(21, 15))
    values[3, 2] = np.nan
    found = compare(values, groups(10, 11), PAIR, people=[*range(10), *range(11)])
    expected = stats.ttest_rel(values[10:20], values[:10], nan_policy="omit")
    assert (found.paired, found.people, found.left_out) == (True, (10, 10), 1)
    np.testing.assert_allclose(found.p, expected.pvalue, rtol=1e-9)


def test_a_persons_scans_count_once(rng):
    people = np.repeat(np.arange(12), 5)
    values = rng.normal(size=(12, 45))[people] + 0.1 * rng.normal(size=(60, 45))
    means = values.reshape(12, 5, 45).mean(1)
    found = compare(values, groups(30, 30), PAIR, people)
    np.testing.assert_allclose(found.p, stats.ttest_ind(means[6:], means[:6]).pvalue)


def test_edges_without_information_are_not_tested(rng):
    values = rng.lognormal(size=(20, 6))
    values[:, 0], values[:, 1], values[1:, 2], values[:10, 3] = 0, 0.1, 0, np.nan
    values[:10, 4] = 0  # absent from a whole group, which is a finding
    found = compare(values, groups(10, 10), PAIR)
    assert found.tested.tolist() == [False] * 4 + [True] * 2
    assert found.significant.tolist() == [False] * 4 + [True, False]


def test_a_covariate_removes_the_effect_that_it_causes(rng):
    age = rng.normal(size=60) + np.repeat([0, 2], 30)
    values = age[:, None] + rng.normal(size=(60, 45))
    assert compare(values, groups(30, 30), PAIR).significant.all()
    assert not compare(values, groups(30, 30), PAIR, covariates=age[:, None]).significant.any()


def test_a_covariate_that_is_the_group_is_refused(rng):
    site = np.repeat([[0.0], [1.0]], 5, axis=0)
    with pytest.raises(InputError, match="covariates alone"):
        compare(rng.normal(size=(10, 3)), groups(5, 5), PAIR, covariates=site)


def test_on_normal_data_the_false_discovery_rate_is_benjamini_and_hochbergs(rng):
    values = rng.normal(size=(40, 190))
    values[20:, :30] += 0.9
    found = compare(values, groups(20, 20), PAIR)
    np.testing.assert_allclose(found.corrected, stats.false_discovery_control(found.p), atol=0.01)


def test_the_family_wise_p_is_the_exact_permutation_tests(rng):
    values = rng.normal(size=(8, 6))
    values[4:, 0] += 3
    found = compare(values, groups(4, 4), PAIR, testing=options(Correction.FWE, 20000))
    halves = [np.isin(range(8), half) for half in itertools.combinations(range(8), 4)]
    largest = [np.abs(stats.ttest_ind(values[h], values[~h]).statistic).max() for h in halves]
    exact = [np.mean(np.array(largest) >= abs(t) - 1e-9) for t in found.t]
    np.testing.assert_allclose(found.corrected, exact, atol=0.012)


def test_the_network_based_statistic_has_networkxs_components(rng):
    t, joins = rng.normal(size=(50, 190)), ends(190)

    def extents(row):
        found = np.zeros(190)
        for chosen in (np.flatnonzero(row > 1.6), np.flatnonzero(row < -1.6)):
            for nodes in nx.connected_components(nx.Graph(joins.T[chosen].tolist())):
                inside = chosen[np.isin(joins[0, chosen], list(nodes))]
                found[inside] = len(inside)
        return found

    largest = np.array([extents(row).max() for row in t[1:]])
    expected = [(1 + (largest >= extent).sum()) / 50 for extent in extents(t[0])]
    found = corrections.network_based(t[0], [t[1:20], t[20:]], joins, 1.6)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("correction", CORRECTED)
def test_a_planted_effect_is_found(rng, correction):
    values = rng.lognormal(sigma=0.3, size=(60, 435))
    planted = ends(435).max(0) < 6
    values[30:, planted] *= 0.6
    found = compare(values, groups(30, 30), PAIR, testing=options(correction))
    assert found.significant[planted].all()
    assert (found.difference[planted] < 0).all()
    assert found.significant[~planted].sum() <= 2


@pytest.mark.parametrize("correction", CORRECTED)
def test_shuffled_labels_rarely_give_a_finding_on_skewed_sparse_edges(rng, correction):
    values = rng.lognormal(sigma=1.5, size=(50, 190)) * (rng.random((50, 190)) < 0.4)
    values[:4, :19] = np.nan
    age = rng.normal(size=(50, 1))
    results = [
        compare(values, rng.permutation(groups(42, 8)), PAIR, None, age, options(correction, 199))
        for _ in range(150)
    ]
    assert sum(result.significant.any() for result in results) <= stats.binom.ppf(0.995, 150, 0.05)
    # The usual correction, from Student's tail, fails on these same data.
    usual = [stats.false_discovery_control(r.p[r.tested]).min() <= 0.05 for r in results]
    assert np.mean(usual) > 0.2


def test_icc_is_shrout_and_fleisss_worked_example():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    found = icc(np.reshape(ratings, (-1, 1)).astype(float), np.repeat(range(6), 4))
    assert found == pytest.approx([0.17], abs=0.005)


def test_icc_follows_scipys_anova_with_unequal_repeats_and_gaps(rng):
    people = np.repeat(range(8), [2, 3, 4, 2, 5, 3, 2, 4])
    values = rng.normal(size=(8, 2))[people] + rng.normal(size=(25, 2))
    values[6, 0], values[:, 1] = np.nan, 0.1
    samples = [values[(people == p) & ~np.isnan(values[:, 0]), 0] for p in range(8)]
    f, sizes = stats.f_oneway(*samples).statistic, np.array([len(s) for s in samples])
    repeats = (sizes.sum() - (sizes**2).sum() / sizes.sum()) / 7
    np.testing.assert_allclose(icc(values, people), [(f - 1) / (f + repeats - 1), np.nan])


def test_reliability_recovers_the_share_of_variance_between_people(rng):
    people = np.repeat(range(60), 2)
    values = 20 + np.sqrt(3) * rng.normal(size=(60, 100))[people] + rng.normal(size=(120, 100))
    found = reliability(values, people)
    assert (found.mean_icc, found.identified) == (pytest.approx(0.75, abs=0.02), 1)
    assert reliability(values, np.arange(120)) is None


def test_scores_are_scikit_learns(rng):
    truth, predicted = rng.choice(list("abc"), 50), rng.choice(list("ab"), 50)
    expected = metrics.precision_recall_fscore_support(
        truth, predicted, average="macro", zero_division=0
    )
    found = scores(truth, predicted)
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert (found.precision, found.recall, found.f1) == pytest.approx(expected[:3])


def test_classification_cannot_win_by_recognising_a_person(rng):
    people = np.repeat(range(40), 4)
    values = rng.normal(size=(40, 300))[people] + 0.1 * rng.normal(size=(160, 300))
    assert not cross_validate(values, groups(80, 80), people).above_chance
    assert cross_validate(values, groups(80, 80), np.arange(160)).scores.accuracy > 0.9


def test_classification_finds_an_effect_unless_a_covariate_explains_it(rng):
    age = rng.normal(size=(60, 1)) + np.repeat([[0], [3]], [40, 20], axis=0)
    values = age + rng.normal(size=(60, 100))
    values[0, :20] = np.nan
    found = cross_validate(values, groups(40, 20), np.arange(60))
    assert found.above_chance
    assert found.majority.accuracy == pytest.approx(2 / 3)
    assert not cross_validate(values, groups(40, 20), np.arange(60), age).above_chance


def test_real_lausanne_edges_agree_with_scipy(shared):
    values = to_edges(np.load(shared / "graphs/lausanne_scz83/matrices.npz")["sc"]).astype(float)
    labels = np.loadtxt(shared / "graphs/lausanne_scz83/subjects.csv", str, delimiter=",")[1:, 1]
    found = compare(values, labels, ("NC", "SCZ"))
    values = values[:, found.tested]
    expected = stats.ttest_ind(values[labels == "SCZ"], values[labels == "NC"])
    assert found.tested.sum() > 500
    np.testing.assert_allclose(found.p[found.tested], expected.pvalue, rtol=1e-8)
