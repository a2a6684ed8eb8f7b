import pytest

from icgeom.files.words import read_words

PLAIN = ["cat", "dog", "sun", "box", "egg", "car"]


@pytest.mark.parametrize("word", ["C♯", "▁pear", "−1", "x−y", "≥", "→", "€", "α", "Ω", "café", "東京"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_one_unusual_word_among_plain_ones_is_read_as_written(word, encoding, tmp_path):
    (tmp_path / "words.txt").write_text("\n".join([word, *PLAIN]) + "\n", encoding=encoding)
    assert list(read_words(tmp_path / "words.txt")) == [word, *PLAIN]


def test_a_short_windows_file_of_accents_is_read(tmp_path):
    (tmp_path / "words.txt").write_text("é\nñ\nü\nß\n", encoding="cp1252")
    assert list(read_words(tmp_path / "words.txt")) == list("éñüß")
