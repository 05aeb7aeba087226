import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from connectome_runtime import InputError, Options, read_scan
from connectome_runtime.io.gradients import read_numbers, read_table
from connectome_runtime.io.shells import condition_number
from tests.scans.files import SIX, codes, small_series

SERIES = small_series()
SEPARATORS = [" ", "\t", "   ", ",", ", ", ";", "; ", " \t", "\N{NO-BREAK SPACE}"]


def assert_is_the_clean_series(scan, findings=(), atol=1e-5):
    np.testing.assert_allclose(scan.content.bvals, SERIES.bvals)
    np.testing.assert_allclose(scan.content.directions, SERIES.directions, atol=atol)
    np.testing.assert_array_equal(np.stack(list(scan.content.volumes)), SERIES.data.T)
    assert codes(scan.findings) == list(findings)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@given(
    vectors=arrays(float, st.tuples(st.integers(7, 40), st.just(3)), elements=st.floats(-1, 1)),
    by_line=st.booleans(),
    separator=st.sampled_from(SEPARATORS),
    line_end=st.sampled_from(["\n", "\r\n", "\r", " \n", "\n\n"]),
    notation=st.sampled_from(["{:.6f}", "{:.6e}", "{:+.7G}", '"{:.6f}"']),
    start=st.sampled_from(["", "\ufeff", "# from the scanner\n", "x y z\n", "\n"]),
    decimal_comma=st.booleans(),
)
def test_a_table_reads_the_same_however_it_is_written(
    tmp_path_factory, vectors, by_line, separator, line_end, notation, start, decimal_comma
):
    folder, bvals = tmp_path_factory.mktemp("table"), np.arange(len(vectors))[:, None] * 100.5
    mark = "," if decimal_comma and "," not in separator else "."
    for name, table, point in (("bval", bvals, "." if by_line else mark), ("bvec", vectors, mark)):
        rows = table if by_line else table.T
        lines = (
            separator.join(notation.format(x).replace(".", point) for x in row) for row in rows
        )
        (folder / name).write_bytes((start + line_end.join(lines)).encode())
    table = read_table((folder / "bval", folder / "bvec"), folder, len(vectors))
    np.testing.assert_allclose(table.vectors, vectors, atol=1e-6)
    np.testing.assert_allclose(table.bvals, bvals[:, 0])


@given(st.text("0123456789.,;-e#nax \t\n", max_size=60) | st.text(max_size=30))
def test_any_text_is_read_or_refused_in_one_line(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("text") / "table"
    path.write_text(text, encoding="utf-8")
    try:
        assert read_table((path,), path, 7).vectors.shape == (7, 3)
    except InputError as error:
        assert len(str(error).splitlines()) == 1


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("[0, 1000, 1000]", [0, 1000, 1000]),
        ("0,1000,1000,", [0, 1000, 1000]),
        ("0;995,5;1000", [0, 995.5, 1000]),
        ("\N{MINUS SIGN}0.5 .5 1. 1E-1 # last", [-0.5, 0.5, 1, 0.1]),
        ("NaN -nan n/a", [np.nan] * 3),
    ],
)
def test_numbers_as_people_type_them(tmp_path, text, numbers):
    (tmp_path / "table").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(read_numbers(tmp_path / "table")[1], numbers)


@pytest.mark.parametrize("b", [0, 1.29, 5, 19.5, 60])
@pytest.mark.parametrize("vector", [0, 10, 0.577, np.nan])
def test_a_reference_has_any_small_b_and_any_direction(tmp_path, b, vector):
    files = SERIES.but(bvals=changed(SERIES.bvals, 0, b))
    scan = read_scan(files.save(tmp_path, bvecs=changed(SERIES.bvecs, np.s_[:, 0], vector)))
    assert_is_the_clean_series(scan, ["nan_reference"] if np.isnan(vector) else [])


def test_references_may_be_anywhere_and_jitter_is_kept(tmp_path):
    files = SERIES.but(bvals=np.array([5, *[995, 1000, 1005] * 4])).volumes(np.r_[1:7, 0, 7:13, 0])
    series = read_scan(files.save(tmp_path)).content
    assert np.flatnonzero(~series.weighted).tolist() == [6, 13]
    assert series.bvals[:3].tolist() == [995, 1000, 1005]


def test_rounded_lengths_are_normalised(tmp_path):
    assert_is_the_clean_series(read_scan(SERIES.save(tmp_path, bvecs=0.98 * SERIES.bvecs)))
    assert_is_the_clean_series(
        read_scan(SERIES.save(tmp_path, bvecs=SERIES.bvecs.round(2))), atol=0.01
    )


@pytest.mark.parametrize("lengths", [[1] * 7 + [0.71] * 6, [1.41] * 13, [1000] * 13])
def test_odd_lengths_leave_b_alone_if_the_signal_does(tmp_path, lengths):
    scan = read_scan(SERIES.save(tmp_path, bvecs=SERIES.bvecs * lengths))
    assert_is_the_clean_series(scan, ["vector_lengths"])


def test_short_vectors_scale_b_if_the_signal_shows_it(tmp_path):
    half = np.arange(13) > 6
    files = SERIES.but(data=SERIES.data * np.where(half, np.exp(500 * 0.8e-3), 1))
    scan = read_scan(files.save(tmp_path, bvecs=SERIES.bvecs * np.where(half, 0.5**0.5, 1)))
    np.testing.assert_allclose(scan.content.bvals, [0] + [1000] * 6 + [500] * 6, rtol=1e-4)
    assert "7 (0.71), 8 (0.71)" in scan.findings[0].cause


def test_a_philips_trace_volume_is_left_out(tmp_path):
    trace = np.exp(np.log(SERIES.data[..., 1:]).mean(axis=-1))
    assert_is_the_clean_series(read_scan(SERIES.plus(trace, 1000).save(tmp_path)), ["trace_volume"])


def test_a_ge_reference_is_known_by_its_brightness(tmp_path):
    scan = read_scan(SERIES.but(bvals=np.full(13, 1000)).save(tmp_path))
    assert_is_the_clean_series(scan, ["unmarked_reference"])


@pytest.mark.parametrize(
    ("shells", "used"),
    [
        ((1000, 2000, 3000), {1000}),
        ((700, 1500, 2800), {700, 1500}),
        ((2000, 3000), {2000}),
        ((200, 2000, 5000), {200, 2000}),
    ],
)
def test_the_shells_that_suit_a_tensor_are_used(tmp_path, shells, used):
    files = SERIES.volumes([0, *list(range(1, 13)) * len(shells)])
    files = files.but(bvals=np.append(0, np.repeat(shells, 12)))
    assert set(read_scan(files.save(tmp_path)).content.bvals) == {0, *used}


def test_dsi_uses_as_much_of_its_grid_as_determines_a_tensor(tmp_path):
    points = np.indices((5, 5, 5)).reshape(3, -1).T - 2
    squares = (points**2).sum(axis=1)
    directions = points / np.sqrt(squares.clip(1))[:, None]
    files = SERIES.volumes([1] * 125).but(bvals=900.0 * squares, directions=directions)
    assert set(read_scan(files.save(tmp_path)).content.bvals) == {0, 900, 1800}  # 900 has 3 axes


def test_an_mrtrix_table_is_in_world_axes(tmp_path):
    files = SERIES.turned(20, 0, 10).stored_as("LPS")
    path = files.save(tmp_path)
    table = np.column_stack([files.directions, files.bvals])
    np.savetxt(tmp_path / "grad.txt", table, header="command_history: mrinfo")
    scan = read_scan(path, Options(grad=tmp_path / "grad.txt"))
    np.testing.assert_allclose(scan.content.directions, files.directions, atol=1e-6)
    np.savetxt(tmp_path / "grad.txt", table[:, [3, 0, 1, 2]])
    with pytest.raises(InputError, match="b-values first"):
        read_scan(path, Options(grad=tmp_path / "grad.txt"))


@pytest.mark.parametrize("names", [("bvals", "bvecs"), ("dwi.bvals", "dwi.bvecs")])
def test_tables_are_found_under_their_usual_names(tmp_path, names):
    path = SERIES.save(tmp_path)
    for old, new in zip(("dwi.bval", "dwi.bvec"), names, strict=True):
        (tmp_path / old).rename(tmp_path / new)
    assert_is_the_clean_series(read_scan(path))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("dwi.bval", b"0 1000 1000", "13 volumes, 3 b-values and 13 directions"),
        ("dwi.bval", b"0 1000\n1000 1OOO", "dwi.bval: item 2 on line 2"),
        ("dwi.bval", b"0 " * 13, "no volume is diffusion-weighted"),
        ("dwi.bval", b"0" + b" 1" * 12, "b-values in s/mm2"),
        ("dwi.bval", b"0" + b" 1e9" * 12, "volume 1 has a b-value of 1e"),
        ("dwi.bval", b"0" + b" -1000" * 12, "volume 1 has a b-value of -1000"),
        ("dwi.bval", b"", "no numbers"),
        ("dwi.bval", "0 1000".encode("utf-16"), "not UTF-8"),
        pytest.param("dwi.bval", b"0 " * 600_000, "limit of 1 MiB", id="huge"),
        ("dwi.bvec", b"0 1 0\n0 1\n0 0 1", "line 2 of the gradient table has 2 numbers"),
        ("dwi.bvec", b"0 1 0 0\n" * 13, "needs x, y and z"),
        ("dwi.bvec", b"0 0 0\n" * 13, "only 0 weighted volumes have a direction"),
        ("dwi.bvec", b"1 0 0\n" * 4 + b"nan nan nan\n" + b"0 1 0\n" * 8, "weighted volume 4 "),
        ("dwi.bvec", b"1 0 0\n" * 4 + b"1 10 0\n" + b"0 1 0\n" * 8, r"4 \(10.05\)"),
        ("dwi.bvec", b"(0.6) 0.8 0\n" * 13, "item 1 on line 1"),
        ("dwi.bvec", None, "no .bvec file"),
    ],
)
def test_a_bad_table_is_refused_by_its_cause(tmp_path, name, content, cause):
    path = SERIES.save(tmp_path)
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_scan(path)


def test_a_series_needs_a_reference(tmp_path):
    with pytest.raises(InputError, match="no reference volume"):
        read_scan(SERIES.volumes(np.s_[1:]).save(tmp_path))


def test_condition_numbers():
    golden = (1 + 5**0.5) / 2
    icosahedron = [np.roll([0, sign, golden], n) for n in range(3) for sign in (1, -1)]
    assert condition_number(icosahedron / np.hypot(1, golden)) == pytest.approx(2.5**0.5)
    assert condition_number(np.tile(SIX[:5], (3, 1))) > 1e6
