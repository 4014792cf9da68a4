"""Tables of edges: which column is which, how cells are spelled, and what is a comment."""

import ast
import io
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sdtvm.errors import InputError
from sdtvm.io import number_lines
from tests.support.files import DENSE, EDGES, PATTERN, written

ROWS = [line.split() for line in EDGES.splitlines()]


def table(heading, row):
    """`row` places the source s, target t, weight w (c with a decimal comma), and its number n or m."""
    rows = (
        row.format(s=s, t=t, w=w, c=w.replace(".", ","), n=n, m=n + 1) for n, (s, t, w) in enumerate(ROWS)
    )
    return "\n".join([heading, *rows]) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        table("", "{s}\t{t}\t{w}"),
        table("", "{s} {t}\t{w}"),
        table("", "{s}, {t}, {w}"),
        table("", "{s} ,{t} ,{w}"),
        table("", "{s}::{t}::{w}"),
        table("", '"{s} {t} {w}"'),
        table("sep=;\nfrom;to;rating\n;;", "{s};{t};{w}") + ";;\n",
        table("source,target,weight,,", "{s},{t},{w},,"),
        table('"from","to","w"', '"{s}","{t}","{w}"'),
        table("weight,dst,src", "{w},{t},{s}"),
        table("u v w", "{s} {t} {w}"),
        table("source,target,weight,note", "{s},{t},{w},a"),
        table("source,target,weight,note", "{s},{t},{w},") + ",,,\n",
        table("userId,movieId,rating,timestamp", "{s},{t},{w},96498270{n}"),
        table(",source,target,weight", "{n},{s},{t},{w}"),
        table(" source target weight", "{n} {s} {t} {w}"),
        table('"from" "to" "weight"', '"{m}" {s} {t} {w}'),
        table("from\tto\tweight", "{m}\t{s}\t{t}\t{c}"),
        table("source,target,key,weight,cost", "{s},{t},0,{w},9"),
        table("source,target,value,weight", "{s},{t},9,{w}"),
        table("source,target,2020,weight", "{s},{t},9,{w}"),
        table("source,target,note,weight", '{s},{t},"a, ""b""; #5",{w}'),
        table("source\ttarget\tshare %\tweight", "{s}\t{t}\tabout 50%\t{w}"),
        table("source,target,colour,weight", "{s},{t},#N/A,{w}"),
        table("tag,source,target,weight\n# a comment", "#news,{s},{t},{w}"),
        table("tag source target weight", "#news {s} {t} {w} # a comment"),
        table("source;target;weight", "{s};{t};{c}"),
        table("note;source;target;weight", "a, b.;{s};{t};{c}"),
        table("", "{s};{t};{c}"),
        table("", "{s}\t{t}\t{c}"),
        table("# Columns: target source weight", "{t} {s} {w}"),
        table("# target source weight\n# Nodes: 3", "{t} {s} {w}"),
        written(np.savetxt, np.loadtxt(io.StringIO(EDGES)), header="100% of it"),
        "# from here to there\n" + EDGES,
        "# source first\n" + EDGES,
        "#TODO\n#Note!\n%\n#0 1 5\n" + EDGES + "#NOTE 2\n",
        "% note\n0 0 1 # twice, so summed\n0 0 .5\n# note\n0 2 -2\n1 2 3D0\n2 0 4\n",
    ],
)
@pytest.mark.parametrize("chunk", [1, 1000])
def test_one_matrix_in_many_tables(read, monkeypatch, text, chunk):
    monkeypatch.setattr(number_lines, "CHUNK_CHARACTERS", chunk)
    assert_array_equal(read("a.csv", text).toarray(), DENSE, strict=True)


@pytest.mark.parametrize(
    "headings",
    [
        "col_idx,row_idx,v",
        "target-id,source-id,w",
        "j,i,x",
        "# target,source,weight",
        "%ToNodeId FromNodeId W",
    ],
)
def test_headings_that_put_the_target_first(read, headings):
    assert_array_equal(read("a.csv", table(f"# a graph\n{headings}", "{s},{t},{w}")).toarray(), DENSE.T)


@pytest.mark.parametrize(
    "text",
    [
        table("", "{s}\t{t}"),
        table("source,target,key", "{s},{t},0"),
        table("src,dst,timestamp", "{s},{t},{n}"),
        table("# src dst timestamp", "{s} {t} {n}"),
        table("source,relation,target", "{s},7,{t}"),
        table("source,target,anything", "{s},{t},text"),
        table("source,target,note,label", "{s},{t},route 66,e{n}"),
        table("source,label,target", "{s},,{t}"),
        table("note source target", "- {s} {t}") + "# 5 edges\n",
        table('"from" "to"', '"{m}" {s} {t}'),
    ],
)
def test_edges_without_weights_are_ones(read, text):
    assert_array_equal(read("a.csv", text).toarray(), PATTERN, strict=True)


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        (table("a,b,c,d", "{w},x,{t},{s}"), ("d", "c", "a"), DENSE),
        (table("a,b,c,d", "{w},x,{t},{s}"), [3, "C", np.int64(0)], DENSE),
        (table("a,A,c", "{t},{s},{w}"), ("A", "a"), PATTERN),
        (table("source,target,weight", "{s},{t},{w}"), ("target", "source"), PATTERN.T),
        (table("# a b c", "{s} {t} {w}"), ("b", "a", "c"), DENSE.T),
        (table("a,b,2020", "{s},{t},{w}"), ("a", "b", "2020"), DENSE),
        (table(",0,1,2", "{n},{s},{t},{w}"), (1, 2, 3), DENSE),
        (table("", "{s}::{t}::{w}::978300760"), np.arange(3), DENSE),
        (table('"from" "to"', '"{m}" {s} {t}'), (1, 2), PATTERN),
        (table('"a" "b"', '"{m}" {s} {t}'), ("a", "b"), PATTERN),
        (table("source target", "{s} {t} {w}"), (0, 1, 2), DENSE),
        (table("", "x,{s},{t},{w}"), (1, 2, 3), DENSE),
    ],
)
def test_columns_are_named_by_heading_or_number_whatever_the_suffix(read, text, columns, expected):
    assert_array_equal(read("ratings.dat", text, columns=columns).toarray(), expected, strict=True)


@pytest.mark.parametrize(
    ("text", "sums"),
    [
        ("a,b,c\n0,1,5\n", [5]),
        ("source,target,cost\n0,1,5\n", [5, 1]),
        ("source,target,value,rating\n0,1,5,6\n", [5, 1]),
        ("source,target,co$t\n0,1,5\n", [5, 1]),
        ("source,target,x,y\n0,1,5,6\n", [5, 1]),
        *(
            (f"source,target,{heading}\n0,1,.5\n", [0.5, 1])
            for heading in ("candidates", "sentiment", "travel_time", "label", "note", "Unnamed: 2")
        ),
        ("X,from,to\n7,0,1\n", [7, 1]),
        (",a,b,w\n0,5,6,.5\n", [0.5]),
        ("Unnamed: 0,a,b,w\n0,5,6,.5\n", [0.5]),
        (",0,1\n0,5,6\n", [1]),
        ("id,gene1,gene2,score\n0,5,6,.5\n", [0.5]),
        ('"from" "to" "weight"\n"1" 5 6 2\n"4" 6 7 3\n', [5]),
        ("0 1 5 6\n", [5]),
        ("0 1 1100000000\n1 2 1100000060\n", [2, 2200000060]),
        ("0 1 1100000000500\n", [1, 1100000000500]),
        ("0 1 1100000000.5\n", [1, 1100000000.5]),
        ("0 1 20041109\n", [1, 20041109]),
        ("# a b time\n0 1 7\n", [1, 7]),
        ("3 3 2\n0 1 5\n1 2 7\n", [14]),
        ("3 3 2\n1 1 5\n3 3 7\n", [14]),
        ("% 3 3 2\n1 1 5\n3 3 7\n", [12]),
        ("4 2\n0 1\n1 3\n", [3]),
        ("4 4\n0 1\n1 3\n", [3]),
    ],
)
def test_a_doubt_is_refused_with_remedies_that_work(read, text, sums):
    with pytest.raises(InputError, match=r"line [12]") as caught:
        read("a.txt", text)
    remedies = re.findall(r"pass columns=(\(.*?\))", str(caught.value))
    assert [read("a.txt", text, columns=ast.literal_eval(each)).sum() for each in remedies] == sums


@pytest.mark.parametrize(
    "weights", [("1e9", "2e9"), ("1100000000", "-1100000060"), ("1100000000", "5"), (1999, 2004)]
)
def test_large_weights_are_not_times(read, weights):
    assert read("a.txt", "0 1 {}\n1 2 {}\n".format(*weights)).data.tolist() == list(map(float, weights))


@pytest.mark.parametrize("cell", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "#WERT!", '"#N/A"', "#n/a"])
@pytest.mark.parametrize("row", ["{},2", "1,{}", "{0},{0}", "{}\t2", "{} 2"])
@pytest.mark.parametrize("line", [2, 3])
def test_a_cell_that_a_spreadsheet_could_not_compute(read, cell, row, line):
    separator = re.search("[,\t ]", row)[0]
    rows = ["source,target", "0,1", "2,0"]
    rows.insert(line - 1, "{}")
    with pytest.raises(InputError, match=f"line {line} is {re.escape(repr(row.format(cell)))}"):
        read("a.csv", "\n".join(rows).replace(",", separator).format(row.format(cell)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "before any edge"),
        ("source,target\n", "before any edge"),
        ("My graph\n0,1\n", "line 1"),
        ("0 1\n1 -2\n", "line 2 .*count from 0"),
        ("0 1\n1.5 2\n", "line 2 .*whole"),
        ("0 1\n1 nan\n", "line 2 .*whole"),
        (f"0 1\n{2**31 - 1} 2\n", "line 2 .*under 2147483647"),
        ("0,1,1\n1,2,50%\n", "line 2 .*percentage"),
        ("0,1,1\n1,2,50 %\n", "line 2 .*percentage"),
        ("source,target,cost\n0,1,NA\n1,2,3\n", "whether 'cost' is the weight"),
        *(
            (f"source,target,cost\n0,1,{cells}\n", "whether 'cost' is the weight")
            for cells in ("$4.50", "USD 4", "inf", "#REF!", "-\n1,2,3", "free\n" + "0,1,free\n" * 9 + "1,2,3")
        ),
        ("source,target\n0,1,5\n1,2,7\n", "line 1 .*one cell more"),
        ("source;target;weight\n0;1;1.200\n1;2;950\n", "line 3 .*decimals or thousands"),
        ('0 1 2\n0 1 2"5\n', "line 2"),
        ("0 1 2\n0 1, 2\n", "line 2"),
        ("0 1 #N/A\n1 2 #N/A\n", "line 1"),
        ("0\t1\t#DIV/0!\n", "line 1"),
        ("head,relation,tail\n0,1,2\n", "line 1 .*headings"),
        (",a,b\n0,1,2\n", "line 1 .*headings"),
        ("source,src,target\n0,1,2\n", "line 1 .*headings"),
        ("0 1\n1 2 3\n", "line 2"),
        ("source target\nann bob\n", "line 2"),
        ("0,1\n1,,2\n", "line 2"),
        ("0,1\n,1,2\n", "line 2"),
        ("0,,1\n", "line 1"),
        ("0\t\t1\n", "line 1"),
        ("source,target,weight,note\n0,1,2,a\n0,1,2,5,a\n", "line 3 .*4 cells"),
        ('source,target,note\n0,1,a\n1,2,"b\n2,0,c\n', "line 3 .*quote"),
        ("0\t1\t1,234\n", "line 1 .*decimals or thousands"),
        ('0,1,"1,234"\n', "line 1"),
        ("0;1;2,5\n0;2;1.234\n", "line 2 .*commas and points"),
        ("0;1;2\n1,000;2;3\n", "line 2 .*node's number has a comma"),
        (f"0 1 {2**64 + 1}\n", "line 1 .*64 bits"),
    ],
)
def test_broken_tables(read, text, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", text)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (("a", "x"), r"0 columns 'x' among the headings \['a', 'b', 'c', 'c'\]"),
        (("a", "c"), "2 columns 'c'"),
        ((0, 4), "0 columns 4"),
        (("a", 0), "named twice"),
        ((0, -1), "at least 0"),
        ((0, 1.0), "must be an integer"),
        ((0,), "a source, a target"),
        ("ab", "must be a sequence"),
        ({0, 1}, "must be a sequence"),
    ],
)
def test_bad_columns(read, columns, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", "a,b,c,c\n0,1,2,3\n", columns=columns)


@pytest.mark.parametrize(
    "row",
    [
        "{s} {t} {{'weight': {w}}}",
        '{s} {t} {{"weight": {w}}}',
        "{s} {t} {{'Weight': {w}}}",
        "{s} {t} {{'Weight': 9, 'weight': {w}}}",
        "{s},{t},{{'weight': np.float64({w}), 'note': 'a, b'}}",
        """{s} {t} {{'note': "#1 {{'weight': 9}}", 'inner': {{'weight': 7}}, 'weight': {w}, 'at': [1, 2]}}""",
    ],
)
def test_networkx_attributes(read, row):
    text = table("# a graph", row)
    assert_array_equal(read("graph", text).toarray(), DENSE, strict=True)
    assert_array_equal(read("graph", text, columns=(1, 0)).toarray(), PATTERN.T, strict=True)


def test_networkx_attributes_that_may_be_the_weight(read):
    with pytest.raises(InputError, match=r'columns=\(0, 1, "cost"\), .* columns=\(0, 1\)'):
        read("a.txt", "0 1 {'cost': 3}\n")
    assert read("a.txt", "0 1 {'cost': 3, 'weight': 1}\n").sum() == 1
    assert read("a.txt", "0 1 {'timestamp': 3, 'color': 'red'}\n").sum() == 1


@pytest.mark.parametrize("weights", [("1.200", "950.000"), ("1.200", "950", "0.5"), ("1.200", "1950")])
def test_decimal_points_among_semicolons(read, weights):
    text = "".join(f"0;{column};{weight}\n" for column, weight in enumerate(weights))
    assert read("a.csv", text).data.tolist() == list(map(float, weights))


def test_networkx_takes_a_missing_weight_for_one(read):
    assert read("a.edgelist", "0 1 {}\n1 2 {'weight': 2.5}").data.tolist() == [1, 2.5]
    text = "0 1 {'cost': 3, 'inner': {'weight': 7}}\n1 2 {'weight': 2.5, 'cost': 4}\n"
    assert read("a.txt", text).data.tolist() == [1, 2.5]
    assert read("a.txt", text, columns=(0, 1, "cost")).data.tolist() == [3, 4]
    with pytest.raises(InputError, match=r"line 1 .*a number for 'cots'"):
        read("a.txt", text, columns=(0, 1, "cots"))


@pytest.mark.parametrize(
    "end", ["{'weight': None}", "{'weight': '2'}", "{'weight': 2.", "{'weight': [1, 2]}"]
)
def test_a_networkx_weight_that_is_no_number(read, end):
    with pytest.raises(InputError, match="line 2"):
        read("a.txt", f"0 1 {{}}\n1 2 {end}\n")
