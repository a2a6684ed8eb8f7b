"""Any file gives a result or an InputError, and any well-formed file gives its content back."""

import io
import unicodedata
from functools import cache

import numpy as np
import pytest
from charset_normalizer import from_bytes
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from reading import read_edges, read_matrix
from safetensors.numpy import save as save_safetensors
from scipy.io import mmwrite

from icgeom import graphs
from icgeom._errors import InputError
from icgeom._score import score_file
from icgeom.files import read_text, read_words

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as|is outsized)")
seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)

PIECES = [
    *',;\t "#{\n\n\n\r\0é',
    "0",
    "1",
    "0,1",
    "1.5",
    "nan",
    "a",
    "b",
    "word",
    "source,target",
    "sep=",
    "1 0 1\n",
]
CELLS = st.sampled_from(["", "0", "1", "2", "0.5", "1,5", "a", "b", "a b", "word", "id", "source", "target"])
TABLES = st.builds(
    lambda rows, delimiter: "\n".join(delimiter.join(row) for row in rows),
    st.lists(st.lists(CELLS, max_size=4), max_size=6),
    st.sampled_from(",;\t "),
)
NOISE = st.binary(max_size=40) | (st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | TABLES).map(str.encode)
NAMES = st.sampled_from(["null", "NA", "true", "None", "<b>", "=1+1"]) | st.text("abcdéñß", min_size=2, max_size=5)
IS_SOUND = {
    read_text: lambda text: "\r" not in text and "\0" not in text,
    read_words: lambda words: words and all(word == unicodedata.normalize("NFC", word).strip() != "" for word in words),
    read_edges: lambda edges: edges and all(first and second for first, second in edges),
    read_matrix: lambda matrix: matrix.values.ndim == 2 and np.isfinite(matrix.values).all(),
    graphs.parse: lambda graph: graph.n_nodes >= 3,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


@st.composite
def saved_tables(draw, rows, header, delimiters=",;\t"):
    """The bytes of a table, as some editor or spreadsheet might save it."""
    delimiter = draw(st.sampled_from(delimiters))
    cell = draw(st.sampled_from(["{}", " {} ", '"{}"']))
    lines = draw(st.sampled_from([[], ["Saved from my notebook"]]))
    for row in draw(st.sampled_from([[], [header]])) + rows:
        lines += draw(st.sampled_from([[], [], [""], ["# a note, with; marks"]]))
        lines.append(delimiter.join(cell.format(value) for value in row))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    content = draw(st.sampled_from(["\n", "\r\n"])).join(lines).encode(encoding)
    # In Windows-1252, a few lines that are mostly accents pass for noise, and are refused.
    assume(encoding != "cp1252" or from_bytes(content, cp_isolation=["cp1252"]).best() is not None)
    return content


@settings(seeded, max_examples=250)
@given(content=NOISE)
def test_any_bytes_give_a_sound_result_or_an_error_that_names_the_file(folder, content):
    path = folder / "noise.csv"
    path.write_bytes(content)
    for read, is_sound in IS_SOUND.items():
        try:
            outcome = read(str(path))
        except InputError as error:
            outcome = error
        assert path.name in str(outcome) if isinstance(outcome, InputError) else is_sound(outcome), read.__name__


@seeded
@given(st.lists(NAMES, min_size=3, max_size=8), st.data())
def test_words_come_back(folder, words, data):
    (folder / "words.txt").write_bytes(data.draw(saved_tables([[word] for word in words], ["word"])))
    try:
        outcome = read_words(folder / "words.txt")
    except InputError as error:
        outcome = str(error)
    assert outcome == words or (words[0][0].isupper() and "could be a title" in outcome)


@seeded
@given(st.lists(NAMES, min_size=3, max_size=7, unique=True), st.data())
def test_edges_come_back_in_any_order_direction_and_number(folder, names, data):
    edges = [[names[node], names[data.draw(st.integers(0, node - 1))]] for node in range(1, len(names))]
    lines = data.draw(st.permutations(edges + [edge[::-1] for edge in edges[::2]]))
    (folder / "edges.txt").write_bytes(data.draw(saved_tables(lines, ["source", "target"], ",;\t ")))
    graph = graphs.parse("edges.txt", folder)
    assert list(graph.labels) == sorted(names, key=str.casefold)
    assert {frozenset(graph.labels[node] for node in edge) for edge in graph.edges} == set(map(frozenset, edges))


@seeded
@given(st.integers(0, 999), st.integers(2, 5), st.booleans(), st.booleans(), st.data())
def test_matrices_come_back(folder, seed, width, decimal_commas, named, data):
    values = np.random.default_rng(seed).normal(size=(4, width)) * 10.0 ** (seed % 21 - 10)
    rows = [["NA"] * named + [repr(x).replace(".", ".,"[decimal_commas]) for x in row] for row in values.tolist()]
    header = ["word"] * named + [f"d{column}" for column in range(width)]
    (folder / "m.csv").write_bytes(data.draw(saved_tables(rows, header, ";\t" if decimal_commas else ",;\t ")))
    np.testing.assert_array_equal(read_matrix(folder / "m.csv").values, values)


@cache
def binary_file(suffix):
    means, buffer = np.random.default_rng(0).normal(size=(4, 3)), io.BytesIO()
    if suffix == ".safetensors":
        return save_safetensors({"means": means})
    if suffix == ".mtx":
        mmwrite(buffer, means)
    elif suffix == ".pt":
        torch = pytest.importorskip("torch")
        torch.save(torch.tensor(means), buffer)
    else:
        (np.save if suffix == ".npy" else np.savez_compressed)(buffer, means)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".pt", ".mtx"])
@settings(seeded, max_examples=60)
@given(place=st.integers(0, 2000), patch=st.binary(min_size=1, max_size=2), cut=st.booleans())
def test_damaged_arrays_give_a_score_or_a_clear_error(folder, suffix, place, patch, cut):
    content, path = binary_file(suffix), folder / f"damaged{suffix}"
    place %= len(content)
    path.write_bytes(content[:place] if cut else content[:place] + patch + content[place + len(patch) :])
    try:
        summary = score_file(path, graphs.ring(4)).summary
    except InputError:
        return
    assert not cut or suffix == ".mtx"  # Text may be cut in its last number.
    assert 0 <= summary["procrustes_fit"] <= 1
