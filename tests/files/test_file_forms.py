"""The same content gives the same result however it was saved, and an ambiguous file names its line."""

import warnings

import networkx as nx
import numpy as np
import pytest
from reading import read_edges, read_matrix

from icgeom import graphs
from icgeom.errors import InputError
from icgeom.files import read_text, read_words
from icgeom.files.text import TEXT_LIMIT

WORDS = ["null", "NA", "true", "café"]
VALUES = [[0.5, -1.25], [2.0, 1e-3], [3.0, 4.5]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings_and_line_ends(saved, encoding, newline):
    text = 'name = "café €"\nlength = 3\n'
    assert read_text(saved(text.replace("\n", newline).encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_other_scripts(saved, encoding):
    words = ["上海", "一月", "月曜日", "яблоко", "사과"]
    assert read_words(saved("\n".join(words).encode(encoding))) == words


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["apple\nbird", "上海\n北京", "яблоко"])
def test_utf_16_needs_its_byte_order_mark(saved, encoding, text):
    assert read_text(saved(f"\ufeff{text}".encode(encoding))) == text
    with pytest.raises(InputError, match="UTF-16 with no byte-order mark"):
        read_text(saved(text.encode(encoding)))


@pytest.mark.parametrize(
    "text",
    [
        "null\nNA\ntrue\ncafé",
        "null\nNA\ntrue\ncafe\u0301\n",
        "\n# mine\n null \nNA  # not missing\n\n\ttrue\u00a0\ncafé\n\n",
        "Word\nnull\nNA\ntrue\ncafé",
        "My word list\nnull\nNA\ntrue\ncafé",
        "Objects\n\nword\nnull\nNA\ntrue\ncafé",
        "Odd ones;;\n;;\nword;;\nnull;;\nNA;;\ntrue;;\ncafé;;",
        "null, NA, true, café",
        "null;NA\ntrue;café",
        "null\tNA\ttrue\tcafé",
        "null NA true café",
        '"null",\n"NA",\n"true",\n"café"',
        ",word\n0,null\n1,NA\n2,true\n3,café",
        ",0\n0,null\n1,NA\n2,true\n3,café",
        "Values\nid,word\n1,null\n2,NA\n3,true\n4,café",
        "1\tnull\n2\tNA\n3\ttrue\n4\tcafé",
        "null,40\nNA,7\ntrue,7\ncafé,1",
        "noun;count;share\nnull;40;0,5\nNA;7;0,2\ntrue;7;0,2\ncafé;1;0,1",
        ",count\nnull,40\nNA,7\ntrue,7\ncafé,1",
        ",noun\n7,null\n2,NA\n5,true\n0,café",
        "My words\n9\tnull\n4\tNA\n4\ttrue\n1\tcafé",
        "0\nnull\nNA\ntrue\ncafé",
        "noun,\nnull,0\nNA,1\ntrue,2\ncafé,3",
        "1. null\n2. NA\n3. true\n4. café",
        "```\nnull\nNA\ntrue\ncafé\n```",
    ],
)
def test_word_lists(saved, text):
    assert read_words(saved(text)) == WORDS


@pytest.mark.parametrize(
    "words",
    [
        ["</script>", "<b>", "$x$", "=1+1", "&lt;", "C#", "007", "##ing"],
        ["▁pear", "▁fig", "▁lime"],
        ["C", "C♯", "D", "D♯", "F♯"],
        ["1", "2", "10"],
        ["node 1", "node 2", "node 3"],
        ["apple", "word", "bird"],
        ["New York", "Paris", "San Francisco"],
    ],
)
def test_words_stay_as_written(saved, words):
    assert read_words(saved("\n".join(words))) == words


@pytest.mark.parametrize(
    "text",
    [
        "null,NA\nNA,true\ntrue,café",
        "café true\ntrue  NA\nNA\tnull\nnull NA\nNA true",
        "Source;Target\nnull ; NA\n\n# more\nNA;true\ntrue;café;\n;;",
        "My graph\nsource\ttarget\nnull\tNA\nNA\ttrue\ntrue\tcafé",
        "Exported on Monday\nnull,NA\nNA,true\ntrue,café",
        "sep=;\nu;v;w\nnull;NA;1,0\nNA;true;1\ntrue;café;1",
        ",target,kind,source,weight\n0,null,x,NA,1.0\n1,NA,y,true,1.0\n2,true,z,café,1.0",
        "null NA {}\nNA true {'weight': 1}\ntrue café {'color': 'red'}",
        "null NA {'a': 'x, y; z', 'b': 2}\nNA true {'weight': np.float64(1.0), 'b': 2}\ntrue café {'a': 1, 'b': 2}",
        "0,null,NA\n1,NA,true\n2,true,café",
        ",0,1\n0,null,NA\n1,NA,true\n2,true,café",
        '"from" "to"\n"1" "null" "NA"\n"2" "NA" "true"\n"3" "true" "café"',
        "4 3\nnull NA\nNA true\n#true null\ntrue café",
        "source,target,probability\nnull,NA,1\nNA,true,1\nnull,true,0\ntrue,café,1",
        ",café,NA,null,true\ncafé,0,0,0,1\nNA,0,0,1,1\nnull,0,1,0,0\ntrue,1,1,0,0",
        "node;true;café;NA;null\ncafé;1,0;0;0;0\nNA;1;0;0;1\nnull;0;0;1;0\ntrue;0;1;1;0",
        "A title\ncafé NA null true\n0 0 0 1\n0 0 1 1\n0 1 0 0\n1 1 0 0",
    ],
)
def test_graph_files(saved, text):
    path = saved(text)
    graph = graphs.parse(path.name, base=path.parent)
    assert graph.labels == ("café", "NA", "null", "true")
    assert graph.edges.tolist() == [[0, 3], [1, 2], [1, 3]]


@pytest.mark.parametrize("n", [3, 12])
def test_graphs_written_by_libraries(tmp_path, n):
    source, expected = nx.path_graph(n), graphs.line(n).adjacency
    nx.write_edgelist(source, tmp_path / "edges.txt")
    np.savetxt(tmp_path / "spaces.txt", expected)
    np.savetxt(tmp_path / "pandas.csv", expected, "%d", ",", header=",".join(map(str, range(n))), comments="")
    np.save(tmp_path / "matrix.npy", expected.astype(bool))
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(graphs.parse(str(path)).adjacency, expected)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0.5,-1.25\n2,1e-3\n3,4.5", None),
        ("0,5;-1,25\n2;1,0E-3\n3;4,5", None),
        ("0,5 -1,25\n2,0 0,001\n3,0 4,5", None),
        ('\ufeff"0,5","−1,25"\n2,"0,001"\n3,"4,5"', None),
        ("Means, layer 25\n\nx\ty\n0.5\t-1.25\n# note\n2\t.001\n3\t4.5\t", None),
        ("0,1\n0.5,-1.25\n2,1e-3\n3,4.5", None),
        (",0,1\n0,0.5,-1.25\n1,2,1e-3\n2,3,4.5", None),
        (",0.0,1.0\n0,0.5,-1.25\n1,2,1e-3\n2,3,4.5", None),
        ("word,x,y\nnull,0.5,-1.25\nNA,2,1e-3\nnan,3,4.5", ["null", "NA", "nan"]),
        ("word,0.5,-1.25\nNA,2,1e-3\ntrue,3,4.5", ["word", "NA", "true"]),
        ('"x","y"\n"a",0.5,-1.25\n"b",2,1e-3\n"c",3,4.5', ["a", "b", "c"]),
        (",x,y,label\n0,0.5,-1.25,2\n1,2,1e-3,0\n2,3,4.5,1", ["2", "0", "1"]),
    ],
)
def test_matrices(saved, text, names):
    matrix = read_matrix(saved(text))
    assert matrix.values.tolist() == VALUES
    assert matrix.labels == names


def test_a_huge_edge_list_is_refused_before_its_end_is_parsed(saved):
    with pytest.raises(InputError, match="limit is 2,000"):
        graphs.parse(str(saved("".join(f"{i} {i + 1}\n" for i in range(30_000)) + "not an edge")))


@pytest.mark.parametrize(
    ("text", "as_edge", "as_header"),
    [("0,1\n1,2\n2,3\n3,1", 4, 3), ("0,1\n0,2\n1,2\n0,1\n2,3", 4, 4)],
)
def test_a_first_line_that_could_be_a_header_stays_an_edge_with_a_warning(saved, text, as_edge, as_header):
    with pytest.warns(UserWarning, match="line 1.*`header`"):
        assert len(graphs.parse(saved(text)).edges) == as_edge
    with warnings.catch_warnings(action="error"):
        assert [len(graphs.parse(saved(text), header=h).edges) for h in (False, True)] == [as_edge, as_header]


@pytest.mark.parametrize("text", ["4 3\n0 1\n1 2\n2 3", "0,1,2\n1,2,0.5\n2,3,1.0\n3,0,1.5"])
def test_a_first_line_that_is_likelier_no_edge_is_refused_until_header_says(saved, text):
    with pytest.raises(InputError, match=r"line 1.*could be an edge, or.*`header`"):
        graphs.parse(saved(text))
    assert [len(graphs.parse(saved(text), header=header).edges) for header in (False, True)] == [4, 3]


@pytest.mark.parametrize("sizes", ["5", "5 5", "5 5 5", "% sym unweighted\n% 5 5 5"])
def test_a_line_of_sizes_is_no_edge(saved, sizes):
    graph = graphs.parse(saved(f"{sizes}\n1 2\n2 3\n3 4\n4 5\n5 1"))
    np.testing.assert_array_equal(graph.weights, graphs.ring(5).weights)


def test_what_may_be_meant_is_read_with_a_warning(saved):
    with pytest.warns(UserWarning, match="'a' and 'A' differ|'A' and 'a' differ"):
        assert graphs.parse(saved("a b\nb A\nA B\nB a")).labels == ("A", "a", "B", "b")
    with pytest.warns(UserWarning, match="line 1.*read as a header"):
        assert len(graphs.parse(saved("from,to\nto,by\nby,from")).edges) == 2
    with pytest.warns(UserWarning, match="'year' is ignored"):
        assert graphs.parse(saved("source,target,year\na,b,3\nb,c,4")).is_plain
    with pytest.warns(UserWarning, match="line 1.*read as a word"):
        assert read_words(saved("Paris\nfig\nplum\nlime"))[0] == "Paris"


@pytest.mark.parametrize("top", ["source,target", "% a note\nu,v", "% a note\n% another"])
def test_a_numbered_path_with_weights_of_one_has_no_saved_index(saved, top):
    assert graphs.parse(saved(f"{top}\n1,2,1\n2,3,1\n3,4,1")).edges.tolist() == [[0, 1], [1, 2], [2, 3]]


def test_a_table_of_whole_numbers_keeps_a_first_column_that_happens_to_hold_each_once(saved):
    assert read_matrix(saved("3,1,3\n2,1,2\n0,3,3\n1,4,4")).values.shape == (4, 3)


def test_a_short_first_row_that_counts_up_can_be_data(saved):
    assert read_matrix(saved("0,1\n3,4\n5,6")).values.tolist() == [[0, 1], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (read_text, b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00!\x00", "not a text file"),
        (read_text, b"apple\0\nbird\ncar\negg", "not a text file"),
        (read_words, "# nothing\n\n", "empty"),
        (read_words, "word\n", "no words"),
        (read_words, "word,count\nfig,9\nplum,1\nlime,4\nTOTAL,14", "line 5.*total"),
        (lambda path: read_words(path, any_number=True), "Fruit\nfig\nplum\nlime", "line 1.*could be a title"),
        (read_edges, "a;b;1,700\nb;c;20", "line 1.*decimals or thousands"),
        (read_edges, "a;b;1.700\nb;c;20", "line 1.*decimals or thousands"),
        (read_matrix, "7;2\n1.234;5", "line 2.*decimals or thousands"),
        (read_words, "\nice cream\napple\nbird", "line 2.*title or an entry"),
        (read_words, "apple\nbird,car\negg\nmilk", "line 2.*several cells"),
        (read_words, 'apple\n"bird\ncar', "line 2.*quotation mark"),
        (read_edges, "a,b\nb\nb,c", "line 2.*two node names"),
        (read_edges, "a b oops\nb c\nc d", "line 1.*more than two names"),
        (graphs.parse, "a,b\nb,b", "line 2.*itself.*`drop_self_loops`"),
        (read_edges, "a b 1\nb c nan", "line 2.*not a finite number"),
        (read_edges, "New York c\nc d\nd e", "line 1.*more than two names"),
        (read_edges, "New York c 2.5\nc d 1\nd e 1", "line 1.*more than two names"),
        (graphs.parse, "a b\nb route 66\nb c", "line 1.*no weight"),
        (graphs.parse, "a b 2\nb c 1\na b 3", "line 3.*weight 2 before"),
        (graphs.parse, "a,b,1\nb,a,0\nb,c,1", "none leads back.*`directed`"),
        (graphs.parse, "a,b\nb,c\nC,d\nc,e", "'C' and 'c' differ only in case"),
        (read_edges, "a b\n#tag a\nb c", "line 2.*'#tag' could be a node"),
        (read_edges, "a,#tag\n#tag,leaf\na,c", "line 2.*'#tag' could be a node"),
        (read_edges, "0,4,2\n1,2,3\n2,3,4\n3,4,1", "line 1.*saved index.*`header`"),
        (read_edges, "from,to,weight,probability\na,b,1,1", "could be the weight"),
        (graphs.parse, "% bip unweighted\n1 1\n1 2", "bipartite"),
        (read_words, "Fruit\n\nfig\nplum\nlime\ndate", "line 1.*'Fruit' could be a title"),
        (read_words, "fig,9\nplum,\nlime,4\ndate,2", "line 2.*no word beside its numbers"),
        (read_words, "fig,9\nplum,1\nlime,4\nTotal,14", "line 4"),
        (graphs.parse, "a,b\nb,c\nc.,d\nc,e", "'c.' and 'c' differ only in"),
        (read_words, "fig,n/a\nplum,1\nlime,4\ndate,2", "line 1.*no word beside its numbers"),
        (read_words, "fig,\nplum,1\nlime,4\ndate,2", "line 1.*title or an entry"),
        (read_words, "ice cream,fig\nplum,lime", "line 1.*title or an entry"),
        (read_words, "fig 9\nplum 4\nlime 4", "line 1.*a word and its count"),
        (read_words, "fig,noun,9\nplum,noun,4\ngo,verb,4", "columns 1 and 2"),
        (read_matrix, "3 2\na 0.5 1\nb 0.5 2", "promising 3 vectors"),
        (read_edges, "left,right\na,b\nb,c", "line 1.*could be a header"),
        (read_matrix, "7,2\n3,4,5\n6,7", "line 2.*3 cells"),
        (read_matrix, "1,2,3\n4,nan,6", "line 2.*column 2"),
        (read_matrix, ",2.5,3\n4,5,6\n7,8,9", "line 1.*column 1 holds nothing"),
        (read_matrix, "#DIV/0!,2,3\n4,5,6\n7,8,9", "line 1.*column 1"),
        (read_matrix, "7;2\n1,234;5", "line 2.*decimals or thousands"),
        (read_matrix, "0.5;2\n1,5;5", "line 2.*decimals or thousands"),
        (lambda path: graphs.parse(str(path)), "0,1,0\n0,0,1\n1,0,0", "file.csv: An edge.*`directed`"),
        (graphs.from_edge_list, "\n".join(f"{i} {i + 1}" for i in range(1, 2001)), "2,000"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str | bytes) else "",
)
def test_faults_are_named(saved, read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(content))


@pytest.mark.parametrize("read", [read_text, read_words, read_edges, lambda path: graphs.parse(str(path))])
def test_missing_folder_and_oversized(tmp_path, read):
    with (tmp_path / "large.txt").open("wb") as file:
        file.truncate(TEXT_LIMIT + 1)
    for name, cause in (("large.txt", "10 MB"), ("lrage.txt", "Did you mean 'large.txt'"), ("", "folder")):
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)
