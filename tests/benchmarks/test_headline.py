from dataclasses import asdict, replace
from xml.etree import ElementTree

import pytest

import sdtvm
from benchmarks.__main__ import app
from benchmarks.headline import read_headline
from benchmarks.results import write
from tests.benchmarks import test_products as products
from tests.benchmarks.test_report import result

SETTING = {"gpu": "a <card>", "cusparse": "12.9.8"}


def save(folder, name, results, **setting):
    write(folder, name, SETTING | setting, list(map(asdict, results)), "")
    return folder / f"{name}.json"


def test_spgemm_has_no_part_in_the_mean_or_the_plot(tmp_path):
    vectors = [replace(own, k=1) for own in (result("a", 1.0, usual=2.0), result("b", 4.0, usual=2.0))]
    save(tmp_path, "real", [result("a", 1.0, usual=8.0), *vectors])
    product = products.result("a", products.first(100.0, ALG2=2.0), products.values(1.0, reuse=77.0))
    save(tmp_path, "spgemm", [product])
    app(["headline", "--out", str(tmp_path)], standalone_mode=False)
    assert {
        "|  | SpMV | k=32 | All |",
        "| Tuned, over the best | 1.00x | 8.00x | 2.00x |",
        "| Tuned, wins | 1 of 2 | 1 of 1 | 2 of 3 |",
        "| Untuned, worst case | 0.25x | 4.00x | 0.25x |",
        "| b | SpMV | 0.50x | 0.25x | usual |",
        "| Over the best baseline | 0.02x | 0.01x |",
        "| Over the best baseline | 77.00x | 38.50x |",
    } <= {*(tmp_path / "headline.md").read_text().splitlines()}
    texts = [text.strip() for text in ElementTree.parse(tmp_path / "headline.svg").getroot().itertext()]
    assert {"SpMV", "k=32", "8.00x", "0.50x"} <= set(texts)
    assert any("cuSPARSE 12.9.8, a <card>" in text for text in texts)
    assert not any("SpGEMM" in text for text in texts)


def test_a_run_can_be_finished_in_parts_but_not_against_another_library(tmp_path):
    begun = save(tmp_path, "begun", [result("a", 1.0, usual=2.0), result("b", 1.0, usual=2.0)])
    rest = [result("b", 5.0, usual=2.0), result("c", 1.0, usual=2.0)]
    found = read_headline([begun, save(tmp_path, "rest", rest)])
    assert [(own.matrix, own.tuned) for own in found.results] == [("a", 1), ("b", 5), ("c", 1)]
    with pytest.raises(sdtvm.InputError, match=r"12\.6\.3 and 12\.9\.8"):
        read_headline([begun, save(tmp_path, "rest", rest, cusparse="12.6.3")])
