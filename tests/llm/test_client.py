"""Whatever a server does, there is one clear warning, and the session ends with its best plan."""

import logging
import os
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import sdtvm
from sdtvm.llm import client
from sdtvm.llm.proposal import SCHEMA, Proposal
from sdtvm.testing.awkward import even
from tests.support.chat_server import Answer, completion, failure
from tests.support.parts import fake_tune
from tests.support.processes import wait_for
from tests.support.proposals import reply

pytestmark = pytest.mark.usefixtures("unprofiled")


def tune(rounds=2, work_dir=None, **limits):
    llm = sdtvm.LLM("some-model", stall=2, rounds=rounds, **limits)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = fake_tune("spmv", even(), lambda *_: 1e-5, max_trials=12, llm=llm, work_dir=work_dir)
    assert session.best == sdtvm.plans("spmv", even(), target="llvm")[0]
    return session, [str(warning.message) for warning in caught if warning.category is UserWarning]


def test_the_request_names_the_model_the_key_and_the_schema(server, key):
    server.script = ["nonsense"]
    session, _ = tune()
    first, second = server.requests
    assert (first["model"], server.keys[0]) == ("some-model", f"Bearer {key}")
    assert first["response_format"]["json_schema"]["schema"] == SCHEMA
    assert first["max_completion_tokens"] == 16_000
    assert second["messages"][:2] == first["messages"]
    assert [message["role"] for message in second["messages"]] == ["system", "user", "assistant", "user"]
    assert session.llm.usage[:3] == (2, 200, 20)


@pytest.mark.parametrize(
    ("answer", "requests", "words"),
    [
        (failure(401, "bad key"), 1, "answered 401 (bad key); check OPENAI_API_KEY"),
        (failure(404, "no such model"), 1, "answered 404 (no such model); check the model's name"),
        (failure(400, "the context is too long"), 1, "answered 400 (the context is too long)"),
        (failure(429, "slow down", retry_after_ms="1"), 7, "answered 429 (slow down)"),
        (failure(429, Retry_After="86400"), 1, "answered 429 (no)"),
        (failure(500, "broken\x1b[2J", retry_after_ms="1"), 7, "answered 500 (broken [2J)"),
        (failure(400, "max_tokens is too large"), 3, "answered 400 (max_tokens is too large)"),
        (Answer("<html>a proxy</html>"), 1, "sent no chat completion but '<html>a proxy</html>'"),
        (Answer({"choices": []}), 1, "sent no chat completion"),
    ],
)
def test_a_server_that_fails_is_not_asked_again(server, answer, requests, words):
    server.script = [answer]
    session, (warning,) = tune()
    assert words in warning
    assert server.url in warning
    assert (len(server.requests), len(session.trials), session.llm.rounds) == (requests, 12, [])


def test_half_a_surrogate_pair_and_a_numpy_count_can_be_sent(server):
    server.script = ["nonsense \ud83d"]
    tune(reply_tokens=np.int64(900))
    assert server.requests[1]["messages"][2]["content"] == "nonsense ?"
    assert server.requests[1]["max_completion_tokens"] == 900


def test_a_dead_endpoint(server, monkeypatch):
    monkeypatch.setattr(client, "_RETRIES", 1)
    server.close()
    session, (warning,) = tune()
    assert "cannot be reached" in warning
    assert len(session.trials) == 12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("refusal", "seconds"), [(failure(429, retry_after_ms="4000"), 4), (failure(503, "Loading model"), 3)]
)
def test_a_short_outage_is_outlasted(server, refusal, seconds):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return refusal if times[-1] < times[0] + seconds else "nonsense"

    server.script = [answer]
    assert len(tune(rounds=1)[0].llm.rounds) == 1
    assert refusal.status == 503 or len(times) == 2


@pytest.mark.slow
def test_no_retry_follows_the_deadline(server):
    asker, before = client.Client("m", pytest.fail), set(threading.enumerate())
    server.script = ["ready", failure(429, Retry_After="4")]
    asker.ask([], 100, time.monotonic() + 60)
    with pytest.raises(client.NoReply, match=r"gave no answer in .*; its last status was 429"):
        asker.ask([], 100, time.monotonic() + 2)
    wait_for(lambda: set(threading.enumerate()) <= before)
    assert len(server.requests) == 2


BOTH = {"max_tokens", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("refused", "refusal", "obeyed"),
    [
        ({"max_completion_tokens"}, failure(422, "max_completion_tokens: extra inputs"), "max_tokens"),
        ({"max_tokens"}, failure(400, "Unsupported parameter: 'max_tokens'"), "max_completion_tokens"),
        (BOTH, failure(400, "max_tokens and max_completion_tokens are both set"), "max_completion_tokens"),
        ({"nothing"}, None, "max_tokens"),
    ],
    ids=["refuses the new name", "refuses the old name", "refuses the two together", "ignores the new name"],
)
def test_every_server_gets_a_limit_that_it_obeys(server, refused, refusal, obeyed):
    server.script = [lambda request: refusal if refused <= set(request) else "nonsense"]
    session, _ = tune(reply_tokens=900)
    assert len(session.llm.rounds) == 2
    assert [request[obeyed] for request in server.requests[-2:]] == [900, 900]


def test_a_server_that_obeys_no_limit_still_uses_up_the_tokens(server):
    server.script = [completion("nonsense", usage=(100, 90_000))]
    session, warned = tune(rounds=8, tokens=100_000)
    assert "sent 90,000 tokens where 16,000 were allowed" in warned[0]
    assert len(session.llm.rounds) == 1


def tokens_of(request):
    return sum(len(message["content"]) for message in request["messages"]) // 4


@pytest.mark.parametrize(
    ("context", "rounds"),
    [(lambda _: 4096, 0), (lambda first: first, 1), (lambda _: 64_000, 3)],
    ids=["at once", "later", "never"],
)
def test_a_truncated_prompt_is_named_and_costs_no_round(server, context, rounds):
    def answer(request):
        return completion(
            "nonsense", usage=(min(tokens_of(request), context(tokens_of(server.requests[0]))), 9)
        )

    server.script = [answer]
    session, warned = tune(rounds=3)
    assert (len(session.llm.rounds), len(server.requests)) == (rounds, min(rounds + 1, 3))
    assert ("truncated the prompt" in warned[-1]) == (rounds < 3)


def test_cached_tokens_that_are_counted_apart_are_no_truncation(server):
    def answer(request):
        whole = completion("nonsense", usage=(1000, 9))
        whole.body["usage"]["prompt_tokens_details"] = {"cached_tokens": tokens_of(request) - 1000}
        return whole

    server.script = [answer]
    assert len(tune()[0].llm.rounds) == 2


@pytest.mark.parametrize(
    "form",
    [
        "<think>Perhaps DRAFT? No.</think>\nANSWER",
        "DRAFT will not do.\n</think>\n```json\nANSWER\n```",
        "<think>DRAFT</think> <think>DRAFT</think>ANSWER",
        "[THINK]DRAFT[/THINK]ANSWER",
        "ANSWER",
    ],
)
def test_a_draft_in_the_reasoning_is_not_the_proposal(form):
    text = form.replace("DRAFT", reply("draft")).replace("ANSWER", reply("final  # </think>"))
    assert Proposal.parse(text, "m").code == "final  # </think>"


def test_reasoning_is_kept_in_the_transcript_and_not_sent_back(server):
    server.script = ["<think>At length.</think>\nnonsense"]
    session, _ = tune()
    assert session.llm.rounds[0].reply == server.script[0]
    assert server.requests[1]["messages"][2]["content"] == "nonsense"


@pytest.mark.slow
def test_a_reply_that_never_ends_is_given_up(server):
    server.script = [Answer("", dribbles=True)]
    session, (warning,) = tune(seconds=5)
    assert "gave no answer in" in warning
    assert len(session.trials) == 12


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (completion(reply("x")[:20], "length"), "was cut off after 10 tokens"),
        (completion(None), "is empty"),
        (completion("<think>" + reply("draft")), "has no answer after its reasoning"),
        (completion(None, refusal="I will not"), "was refused (I will not)"),
        (completion("", "content_filter"), "was refused (content_filter)"),
        (completion('{"idea": '), "is not valid JSON"),
        (completion("[" * 100_000), "is not valid JSON"),
        (completion('{"idea": "only"}'), "lacks one of the strings"),
        (completion(reply("x", kind="miracle")), "lacks one of the strings"),
    ],
)
def test_a_bad_reply_costs_a_round_and_the_model_is_told(server, answer, words):
    server.script = [answer]
    session, (warning,) = tune()
    assert f"the model's reply {words}" in warning
    assert words in server.requests[1]["messages"][-1]["content"]
    assert [trial.error.partition(":")[0] for trial in session.trials if trial.proposal] == ["reply"] * 2


def test_a_server_without_json_schema_is_asked_without(server):
    server.script = [failure(400, "response_format of type json_schema is not supported"), "nonsense"]
    _, (warning, _) = tune()
    assert "takes no json_schema" in warning
    assert ["response_format" in request for request in server.requests] == [True, False, False]


def test_tokens_are_limited_and_estimated_where_the_server_counts_none(server):
    server.script = [completion("nonsense", usage=None)]
    session, _ = tune(rounds=8, tokens=60_000)
    usage = session.llm.usage
    assert 0 < usage.rounds == len(server.requests) < 8
    assert 30_000 < usage.prompt_tokens + server.requests[-1]["max_completion_tokens"] <= 60_000

    _, (warning,) = tune(tokens=1000)
    assert "the prompt alone takes" in warning


def test_the_key_reaches_no_file_log_or_warning(server, key, tmp_path, cache, caplog):
    caplog.set_level(logging.DEBUG)
    server.script = [f"my key is {key}", failure(401, f"Incorrect API key provided: {key}")]
    _, warned = tune(work_dir=tmp_path / "run")
    assert "Incorrect API key provided: [key]" in warned[-1]
    files = [path for folder in (tmp_path, cache) for path in folder.rglob("*") if path.is_file()]
    written = "".join(path.read_text(errors="replace") for path in files)
    assert "my key is [key]" in written
    assert key not in written + caplog.text + "".join(warned)


def test_a_password_in_the_url_is_not_shown(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", "//me:hunter2@"))
    server.script = [failure(401)]
    _, (warning,) = tune()
    assert server.url in warning


def test_a_local_server_needs_no_key(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    server.script = ["nonsense"]
    assert len(tune()[0].llm.rounds) == 2


def test_without_the_option_nothing_is_sent_and_no_package_is_needed(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    assert fake_tune("spmv", even(), lambda *_: 1e-5, max_trials=20).llm is None
    assert server.requests == []
    with pytest.raises(sdtvm.InputError, match="install the llm extra"):
        fake_tune("spmv", even(), llm="some-model")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"llm": 3}, "llm must be a model's name or an sdtvm.LLM, not int"),
        (lambda: {"llm": " "}, "needs a model's name"),
        (lambda: {"llm": sdtvm.LLM("m", rounds=0)}, "rounds must be at least 1"),
        (lambda: {"llm": sdtvm.LLM("m", seconds=-1)}, "seconds must be a number of seconds"),
        (lambda: {"llm": sdtvm.LLM("m", allow_unsandboxed="no")}, "must be True or False"),
        (lambda: {"llm": sdtvm.LLM(replay="no such file")}, "cannot replay no such file"),
    ],
)
def test_bad_options_are_refused_before_any_trial(server, options, message):
    with pytest.raises(sdtvm.InputError, match=message):
        fake_tune("spmv", even(), callbacks=[pytest.fail], **options())


def test_with_neither_a_key_nor_a_server_it_says_so_at_once():
    pytest.importorskip("openai")
    with pytest.raises(sdtvm.InputError, match="needs OPENAI_API_KEY"):
        fake_tune("spmv", even(), llm="some-model", max_trials=1)


@pytest.mark.parametrize("lacking", [["your files", "the network"], ["the network"]])
def test_without_a_sandbox_nothing_starts_unless_that_is_accepted(server, monkeypatch, tmp_path, lacking):
    monkeypatch.setattr("sdtvm.measure.sandbox.isolation.gaps", lambda: lacking)
    for llm in ("some-model", sdtvm.LLM(replay=os.devnull)):
        with pytest.raises(sdtvm.InputError, match=f"from {' or '.join(lacking)}; .*allow_unsandboxed=True"):
            fake_tune("spmv", even(), llm=llm, work_dir=tmp_path / "run", callbacks=[pytest.fail])
    assert (server.requests, list(tmp_path.iterdir())) == ([], [])
    server.script = ["nonsense"]
    assert len(tune(allow_unsandboxed=True)[0].llm.rounds) == 2
