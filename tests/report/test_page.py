"""The page as a whole."""

import json
import math
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import sparse

import sdtvm
from sdtvm.baselines.comparison import Comparison
from sdtvm.llm.transcript import Round, Transcript
from sdtvm.planning.choice import best_of
from sdtvm.planning.stored import key_of, task_key
from sdtvm.report import Report, compared, kept_session
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed
from tests.support.backends import has_gpu
from tests.support.parts import fake_tune

HOSTILE = (
    "</title></pre></style></svg><script>alert('{{ 7 * 7 }}')</script>\"><img src=x onerror=alert(1)>&lt;`"
)


class Page(HTMLParser):
    """Each section's text with single spaces, and every tag with its attributes."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self._section = [], {"head": ""}, "head"
        self.feed(path.read_text(encoding="utf-8"))
        self.text = {section: " ".join(text.split()) for section, text in self.text.items()}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
            self.text[self._section] = ""

    def handle_data(self, data):
        self.text[self._section] += data

    def count(self, tag, **attributes):
        return sum(name == tag and attributes.items() <= own.items() for name, own in self.tags)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report.html"


def test_a_session_s_page_tells_its_story_and_needs_nothing_else(out):
    times = iter([3e-6, None, 1e-6, 2e-6])
    session = fake_tune("spmm", mixed(), lambda *_: next(times), k=4, max_trials=4)
    session.report(out, name="mixed.mtx")
    page = Page(out)
    assert list(page.text) == [
        "head",
        "speed",
        "pattern",
        "lengths",
        "strategy",
        "tuning",
        "passes",
        "source",
    ]
    assert "mixed.mtx" in page.text["head"]
    calls = math.ceil(sum(trial.spent for trial in session.trials) / (3e-6 - 1e-6))
    assert f"the untuned plan at 3 µs and the best at 1 µs, so {calls:,} calls repay" in page.text["speed"]
    assert all(label in page.text["speed"] for label in ("SciPy", "The bound"))
    assert f"the longest {np.diff(mixed().indptr).max():,}" in page.text["lengths"]
    assert str(session.best) in page.text["strategy"]
    assert "BSR 2x2 would be" in page.text["strategy"]
    assert (page.count("circle"), page.count("text", **{"class": "cross"})) == (3, 1)
    assert "check: wrong" in page.text["tuning"]
    assert "decompose_format" in page.text["passes"]
    assert " ".join(session.build().source.split()) in page.text["source"]
    links = [own[name] for _, own in page.tags for name in ("src", "href") if name in own]
    assert {link.partition(",")[0] for link in links} == {
        "data:image/png;base64",
        *(f"#{own}" for own in list(page.text)[1:]),
    }
    assert not page.count("script")
    assert "url(" not in page.text["head"]


def test_names_errors_and_a_model_s_words_stay_text(out):
    def page_with(text):
        operator = sdtvm.Operator(text, term=lambda a, x: a + x, combine=lambda a, b: a + b, identity=0)
        session = fake_tune(operator, even(), max_trials=1)
        session.trials.append(sdtvm.Trial(replace(session.best, strategy=text), error=text))
        rounds = [
            Round(text, text, text, text, error=text),
            Round(text, text + "\ud800", text, text, speedup=2.0),
        ]
        Report.of(session, text, text + "\udcff", rounds, device=text).write(out)
        return Page(out)

    hostile, plain = page_with(HOSTILE), page_with("plain")
    assert [(tag, list(own)) for tag, own in hostile.tags] == [(tag, list(own)) for tag, own in plain.tags]
    counts = {section: text.count(HOSTILE) for section, text in hostile.text.items() if HOSTILE in text}
    assert counts == {"head": 4, "speed": 1, "strategy": 1, "tuning": 4, "rounds": 9}


@pytest.mark.parametrize(("seconds", "is_doubted"), [(1.2e-3, False), (4e-3, True)])
def test_a_fresh_time_far_from_the_tuner_s_is_doubted(seconds, is_doubted, out):
    session = fake_tune("spmv", even(), lambda *_: 1e-3, max_trials=1)
    timed = Comparison(best_of(session), seconds, {"theirs": 2 * seconds}, None, {}, 8, seconds / 400, 1.0)
    Report.of(session, timed).write(out)
    speed = Page(out).text["speed"]
    assert ("The tuner timed this plan at 1 ms" in speed) == is_doubted
    assert all(f"{ratio}\N{MULTIPLICATION SIGN}" in speed for ratio in ("2.00", "0.0025"))


@pytest.mark.parametrize("shape", [(0, 0), (4, 3)])
def test_a_matrix_without_entries_has_a_page(shape, out):
    fake_tune("spmv", sparse.csr_array(shape), max_trials=1).report(out)
    page = Page(out)
    assert "nothing to time" in page.text["speed"]
    assert "no entries" in page.text["pattern"]


def test_a_product_has_two_pictures(out):
    fake_tune("spgemm", even(), B=even().T, max_trials=1).report(out, bench=False)
    page = Page(out)
    assert page.count("img") == 2
    assert "written directly" in page.text["passes"]
    assert "asked not to time" in page.text["speed"]


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_a_gpu_s_folder_is_reported_without_the_gpu_and_with_its_rounds(out, tmp_path):
    folder, options = tmp_path / "run", {"target": "cuda -arch=sm_90", "k": 4}
    session = fake_tune("spmm", even(), max_trials=2, work_dir=folder, **options)
    manifest = json.loads((folder / "session.json").read_text())
    manifest["tasks"][0]["device"] = "a card elsewhere"
    (folder / "session.json").write_text(json.dumps(manifest))
    key, trials = key_of(manifest["tasks"][0]), folder / "trials.jsonl"
    trials.write_text(trials.read_text().replace(task_key(session.task), key))
    Transcript(key, folder / "transcript.jsonl").add(
        Round("a model", "its idea", "no luck", error="reply: no code")
    )

    history, rounds, device = kept_session(make_task("spmm", even(), **options)[0], folder)
    assert history.trials == session.trials
    Report.of(history, compared(history), None, rounds, device).write(out)
    page = Page(out)
    assert "measured on a card elsewhere" in page.text["head"]
    assert "cannot be timed here" in page.text["speed"]
    assert all(words in page.text["rounds"] for words in ("a model", "its idea", "no luck", "reply: no code"))
    assert "__global__" in page.text["source"]


def test_an_unwritable_path_is_refused_before_anything_is_timed(tmp_path, monkeypatch):
    monkeypatch.delattr("sdtvm.report.sources.compare")
    with pytest.raises(sdtvm.InputError, match="not a regular file"):
        fake_tune("spmv", even(), max_trials=1).report(tmp_path)


def test_a_report_is_written_through_a_link(out):
    (link := out.with_name("link.html")).symlink_to(out)
    fake_tune("spmv", even(), max_trials=1).report(link, bench=False)
    assert link.is_symlink()
    assert "sdtvm report" in out.read_text(encoding="utf-8")
