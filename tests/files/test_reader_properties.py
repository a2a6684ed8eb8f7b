"""Any file gives a result or an InputError, and any well-formed file gives its content back."""

import io
import unicodedata
from random import Random

import numpy as np
import pytest
from reading import read_edges, read_matrix
from safetensors.numpy import save as save_safetensors
from scipy.io import mmwrite

from icgeom import graphs
from icgeom.errors import InputError
from icgeom.files import read_text, read_words
from icgeom.score import score_file

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as|is outsized|is ignored)")

PIECES = [*',;\t "#{\n\n\n\r\0é', "0", "1", "0,1", "1.5", "nan", "a", "b", "word", "source,target", "sep=", "1 0 1\n"]
CELLS = ["", "0", "1", "2", "0.5", "1,5", "a", "b", "a b", "word", "id", "source", "target"]
IS_SOUND = {
    read_text: lambda text: "\r" not in text and "\0" not in text,
    read_words: lambda words: words and all(word == unicodedata.normalize("NFC", word).strip() != "" for word in words),
    read_edges: lambda edges: edges and all(first and second for first, second in edges),
    read_matrix: lambda matrix: matrix.values.ndim == 2 and np.isfinite(matrix.values).all(),
    graphs.parse: lambda graph: graph.n_nodes >= 3,
}


def draws(count):
    return map(Random, range(count))


def noise(rng):
    """Random bytes, random pieces of text, or a ragged table."""
    delimiter = rng.choice(",;\t ")
    rows = [delimiter.join(rng.choices(CELLS, k=rng.randint(0, 4))) for _ in range(rng.randint(0, 6))]
    pieces = rng.choices(PIECES, k=rng.randint(0, 30))
    return rng.choice([rng.randbytes(rng.randint(0, 40)), "".join(pieces).encode(), "\n".join(rows).encode()])


def name(rng):
    made_up = "".join(rng.choices("abcdéñß", k=rng.randint(2, 5)))
    return rng.choice([made_up, rng.choice(["null", "NA", "true", "None", "<b>", "=1+1"])])


def saved_table(rng, rows, header, delimiters=",;\t"):
    """The bytes of a table, as some editor or spreadsheet might save it."""
    delimiter = rng.choice(delimiters)
    cell = rng.choice(["{}", " {} ", '"{}"'])
    lines = rng.choice([[], ["Saved from my notebook"]])
    for row in rng.choice([[], [header]]) + rows:
        lines += rng.choice([[], [], [""], ["# a note, with; marks"]])
        lines.append(delimiter.join(cell.format(value) for value in row))
    text = rng.choice(["\n", "\r\n"]).join(lines)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    return text.encode(encoding)


def outcome_of(read, path):
    try:
        return read(str(path))
    except InputError as error:
        return error


def test_any_bytes_give_a_sound_result_or_an_error_that_names_the_file(tmp_path):
    path = tmp_path / "noise.csv"
    for content in map(noise, draws(250)):
        path.write_bytes(content)
        for read, is_sound in IS_SOUND.items():
            outcome = outcome_of(read, path)
            is_right = path.name in str(outcome) if isinstance(outcome, InputError) else is_sound(outcome)
            assert is_right, (read.__name__, content)


def test_words_come_back(tmp_path):
    path = tmp_path / "words.txt"
    for rng in draws(100):
        words = [name(rng) for _ in range(rng.randint(3, 8))]
        path.write_bytes(saved_table(rng, [[word] for word in words], ["word"]))
        outcome = outcome_of(read_words, path)
        assert outcome == words or (words[0][0].isupper() and "could be a title" in str(outcome)), path.read_bytes()


def test_edges_come_back_in_any_order_direction_and_number(tmp_path):
    path = tmp_path / "edges.txt"
    for rng in draws(100):
        names = rng.sample(sorted({name(rng) for _ in range(30)}), rng.randint(3, 7))
        edges = [[names[node], rng.choice(names[:node])] for node in range(1, len(names))]
        lines = edges + [edge[::-1] for edge in edges[::2]]
        rng.shuffle(lines)
        path.write_bytes(saved_table(rng, lines, ["source", "target"], ",;\t "))
        graph = graphs.parse(path)
        assert list(graph.labels) == sorted(names, key=str.casefold), path.read_bytes()
        assert {frozenset(graph.labels[node] for node in edge) for edge in graph.edges} == set(map(frozenset, edges))


def test_matrices_come_back(tmp_path):
    path = tmp_path / "m.csv"
    for rng in draws(100):
        width = rng.randint(2, 5)
        values = np.random.default_rng(rng.randrange(1000)).normal(size=(4, width)) * 10.0 ** rng.randint(-10, 10)
        mark, delimiters = rng.choice([(".", ",;\t "), (",", ";\t")])
        label, heading = rng.choice([([], []), (["NA"], ["word"])])
        rows = [label + [repr(value).replace(".", mark) for value in row] for row in values.tolist()]
        path.write_bytes(saved_table(rng, rows, heading + [f"d{column}" for column in range(width)], delimiters))
        np.testing.assert_array_equal(read_matrix(path).values, values, path.read_bytes())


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
def test_damaged_arrays_give_a_score_or_a_clear_error(tmp_path, suffix):
    content = binary_file(suffix)
    path = tmp_path / f"damaged{suffix}"
    ring = graphs.ring(4)
    for rng in draws(60):
        place = rng.randrange(len(content))
        patch = rng.randbytes(rng.randint(1, 2))
        is_cut = rng.random() < 0.5
        path.write_bytes(content[:place] if is_cut else content[:place] + patch + content[place + len(patch) :])
        outcome = outcome_of(lambda file: score_file(file, ring).summary, path)
        if not isinstance(outcome, InputError):
            assert not is_cut or suffix == ".mtx"  # Text may be cut in its last number.
            assert 0 <= outcome["procrustes_fit"] <= 1
