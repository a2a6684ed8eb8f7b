"""A page shortens the paths of files and models, and nothing else."""

import html
from pathlib import Path

import icgeom
from icgeom.studies import Options, option


class Noted:
    class options(Options):
        remark: str = option("", "Any text.")
        table: str = option("", "A file.", paths=True)

    def numbers(self, task):
        return {}


def test_text_that_looks_like_a_path_stays_as_it_is(small_config, tiny_folder, tmp_path):
    texts = {"template": "/* list */ {words}", "between": "/a/b", "remark": str(Path.home() / "said" / "so")}
    icgeom.run(small_config, out=tmp_path, studies=[Noted()], table="/data/private/t.csv", quiet=True, **texts)
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert [key for key, text in texts.items() if f'{key} = "{text}"' not in page] == []
    assert 'table = "t.csv"' in page
    assert str(tiny_folder) not in page
