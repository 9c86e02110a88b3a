"""The race between a server and its nodes, and nodes with an LLM. Needs no Flower."""

import csv
import json
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from flower_kit import (
    D,
    Killed,
    Wire,
    assert_each_call_counted_once,
    assert_same_run,
    calls_of,
)
from mock_endpoint import MockEndpoint, bag_of_words, error

from fedpob import cli, experiments, live, methods, outcomes, race

# isort: split
from federation.protocol import load
from loopback.comparison import compare

RACE = "fedpob-race"


def assert_whole_race(wire, record):
    assert [len(calls_of(wire.result(a))) for a in range(3)] == [60, 60, 60]
    assert_each_call_counted_once([wire.checkpoint(a) for a in range(3)], record.arrays)


def test_equals_the_race_in_one_process(tmp_path):
    wire = Wire(tmp_path, RACE, seed=3)
    record = wire.hub.run()
    tables = [outcomes.read_outcomes(config["table"]) for config in wire.configs]
    scores = [np.random.default_rng(3).permutation(t.outcomes, axis=1) for t in tables]
    arms, texts = [t.embeddings for t in tables], [t.prompts for t in tables]
    setup = methods.Setup(arms, D, 3, prompts=texts, examples=[20] * 3, calls=60)
    want = experiments.play_calls(
        RACE, setup, lambda t, a, cells: [scores[a][cell] for cell in cells], {"exchanges": 4}
    )
    for a in range(3):
        assert wire.result(a)["picks"] == [pick for pick in want["picks"][a] if pick]
        assert wire.result(a)["best"] == pytest.approx(want["best"][a])
    assert_whole_race(wire, record)
    assert compare(wire.terms, wire.configs, record)
    # One message to each node for each exchange, and one to finish.
    assert [ask["kind"] for a, ask, _ in wire.heard if a == 0] == 4 * ["step"] + ["finish"]
    fields = {name for *_, reply in wire.heard for name in [*reply.header, *reply.arrays]}
    assert fields == {"terms", "agent", "synced", "upload", "done", *race.Sums._fields}


@pytest.mark.parametrize(
    ("changes", "calls"),
    [
        ({"agents": 1}, 60),
        ({"agents": 2, "settings": "exchanges=0"}, 60),
        ({"agents": 2, "calls": 1}, 1),
        ({"agents": 2, "calls": 10**6, "settings": "exchanges=4, batch=200"}, 22 * 30),
    ],
)
def test_a_race_ends_when_there_is_nothing_left_to_buy(tmp_path, changes, calls):
    wire = Wire(tmp_path, RACE, **changes)
    record = wire.hub.run()
    assert len(calls_of(wire.result(0))) == calls
    assert len(record.header["seconds"]) <= 2
    assert compare(wire.terms, wire.configs, record)


# ---- Faults


def test_a_request_that_comes_twice_changes_nothing(tmp_path):
    wire = Wire(tmp_path / "a", RACE, lambda a, request, deliver: [deliver(), deliver()][1])
    assert_same_run(wire, wire.hub.run(), Wire(tmp_path / "b", RACE))


@pytest.mark.parametrize("lost", ["request", "reply"])
@pytest.mark.parametrize("rounds", [{1}, {2}, {4}, {2, 3, 4}])
def test_a_node_that_was_cut_off_catches_up(tmp_path, lost, rounds):
    def fault(a, request, deliver):
        if a < 2 or request.header["round"] not in rounds:
            return deliver()
        if lost == "reply":
            deliver()

    wire = Wire(tmp_path, RACE, fault)
    assert_whole_race(wire, wire.hub.run())
    assert max(wire.result(0)["rounds"]) == 4  # the others did not wait


def test_a_race_asks_an_offline_node_once_more_and_then_ends(tmp_path, caplog):
    asked = []

    def fault(a, request, deliver):
        if a == 2:
            asked.append(request.header["round"])
        return deliver() if a < 2 or len(asked) == 1 else None

    wire = Wire(tmp_path, RACE, fault)
    wire.nodes = lambda: [100, 99, 98] if len(asked) < 2 else [100, 99]
    record = wire.hub.run()
    assert asked == [1, 2, 5]
    assert "the race ended before agents [2] had spent their calls" in caplog.text
    assert_each_call_counted_once([wire.checkpoint(0), wire.checkpoint(1)], record.arrays)


def test_a_node_takes_no_totals_that_lack_its_own_upload(tmp_path):
    def fault(a, request, deliver):
        reply = deliver()
        return None if a == 2 and request.header["round"] > 1 else reply

    wire = Wire(tmp_path, RACE, fault)
    wire.hub.run()
    assert load(wire.checkpoint(2)).header["synced"] == 1
    assert len(calls_of(wire.result(2))) == 20  # it still has an answer


# ---- What the server can learn: the claims of docs/federation.md


def features(prompts, embeddings, survey):
    """What a server computes from a pool that it knows, and from its own first broadcast."""
    spy = race.Agent(embeddings, prompts, examples=1, calls=1)
    spy.download(1, race.Sums(**survey))
    return spy.phi


def recovered(phi, W, b):
    """How much each pair of prompts was compared, and each prompt's total lead."""
    inverse = np.linalg.pinv(phi)
    return inverse.T @ W @ inverse, inverse.T @ b


def really_played(calls, prompts):
    compared, lead = np.zeros((prompts, prompts)), np.zeros(prompts)
    for example in {example for _, example, _ in calls}:
        rows = [row for row, e, _ in calls if e == example]
        scores = np.array([score for _, e, score in calls if e == example])
        compared[np.ix_(rows, rows)] += np.eye(len(rows)) - 1 / len(rows)
        lead[rows] += scores - scores.mean()
    return compared, lead


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    wire = Wire(tmp_path_factory.mktemp("race"), RACE)
    wire.hub.play_round(1)
    survey = wire.hub.broadcast
    for t in (2, 3, 4):
        wire.hub.play_round(t)
    return wire, survey


def calls_until(wire, a, t):
    played = [step for step in load(wire.checkpoint(a)).header["played"] if step[0] <= t]
    _, picks, feedback = zip(*played, strict=True)
    return calls_of({"picks": picks, "feedback": feedback})


def test_the_survey_gives_the_pools_size_and_mean_embedding_away(watched):
    a, _, reply = watched[0].heard[0]
    U = outcomes.read_outcomes(watched[0].configs[a]["table"]).embeddings
    size = reply.arrays["moments"][0, 0]
    assert size == len(U)
    np.testing.assert_allclose(reply.arrays["sketch"][:D, 0] / size, U.mean(axis=0))


def test_uploads_give_away_what_was_compared_and_who_led(watched):
    wire, survey = watched
    pool = outcomes.read_outcomes(wire.configs[1]["table"])
    phi = features(pool.prompts, pool.embeddings, survey)
    W = b = 0
    for a, ask, reply in wire.heard[3:]:
        if a == 1:
            W, b = W + reply.arrays["W"], b + reply.arrays["b"]
            compared, lead = really_played(calls_until(wire, 1, ask["round"]), len(phi))
            found = recovered(phi, W, b)
            np.testing.assert_allclose(found[0], compared, atol=1e-8)
            np.testing.assert_allclose(found[1], lead, atol=1e-8)
    assert 1 < np.count_nonzero(lead) < len(phi)


def test_the_sum_alone_gives_away_what_was_played(watched):
    """All that a secure sum would show the server is the broadcast."""
    wire, survey = watched
    known, calls = {}, []
    for a, config in enumerate(wire.configs):
        pool = outcomes.read_outcomes(config["table"])
        known.update(zip(pool.prompts, pool.embeddings, strict=True))
        for row, example, score in calls_until(wire, a, 4):
            calls.append((list(known).index(pool.prompts[row]), (a, example), score))
    phi = features(list(known), list(known.values()), survey)
    found = recovered(phi, wire.hub.broadcast["W"], wire.hub.broadcast["b"])
    for got, want in zip(found, really_played(calls, len(known)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-8)


# ---- A node with an LLM


class Tickets(MockEndpoint):
    """Prompt p, sent as the system message, gets about p in 12 tickets right."""

    def respond(self, request):
        if "messages" not in request.body:
            return super().respond(request)
        system, user = (message["content"] for message in request.body["messages"])
        p, x = int(re.search(r"\d+", system)[0]), int(user.split()[-1])
        right = zlib.crc32(f"{p} {x}".encode()) % 12 < p
        label = ["bug", "bill"][x % 2 == right]
        request.body["messages"][-1]["content"] = f"{label} {p} {user}"
        return super().respond(request)


@pytest.fixture
def endpoint(isolated_client):
    with Tickets(lambda text: text.split()[0], lambda texts: bag_of_words(texts, D)) as endpoint:
        yield endpoint


def write_flags(folder, endpoint):
    """One party's files, and the flags of `fedpob optimize` that read them."""
    for name, numbers in {"seen": range(24), "unseen": range(50, 60)}.items():
        rows = [f"SECRET subject,ticket {x},{['bug', 'bill'][x % 2]}\n" for x in numbers]
        (folder / f"{name}.csv").write_text("title,text,queue\n" + "".join(rows))
    (folder / "pool.txt").write_text("".join(f"SECRET rule {p}\n" for p in range(3, 11)))
    (folder / "start.txt").write_text("SECRET start\nrule 1")
    return {
        "examples": str(folder / "seen.csv"),
        "test": str(folder / "unseen.csv"),
        "prompts": str(folder / "pool.txt"),
        "start-file": str(folder / "start.txt"),
        "input-template": "{title}: {text}",
        "answer-column": "queue",
        "role": "system",
        "metric": "label",
        "model": "m",
        "base-url": endpoint.url,
        "embedding-model": "e",
        "embedding-url": endpoint.url,
    }


def live_wire(folder, endpoint, method=RACE, fault=None, **changes):
    """Agent 0 has the LLM, and any others have tables."""
    wire = Wire(folder, method, fault, **{"embedding-model": "e", "agents": 2, **changes})
    del wire.configs[0]["table"]
    for config in wire.configs:
        config["embedding-model"] = "e"
    wire.configs[0] |= write_flags(folder, endpoint)
    return wire


def test_a_node_alone_ends_with_the_report_of_optimize(tmp_path, endpoint, capsys):
    (tmp_path / "cli").mkdir()
    flags = write_flags(tmp_path / "cli", endpoint) | {"out": tmp_path / "cli" / "out"}
    words = [f"--{name}={value}" for name, value in flags.items()]
    assert cli.main(["optimize", *words, "--calls=60", "--batch=10"]) == 0
    report = capsys.readouterr().out.split("Spent:")[0]
    asked = sorted(endpoint.texts)
    endpoint.requests.clear()

    wire = live_wire(tmp_path / "node", endpoint, agents=1, settings="batch=10")
    wire.hub.run()
    assert capsys.readouterr().out.startswith(report + "Spent: ")
    assert sorted(endpoint.texts) == asked
    for name in ("best.txt", "report.txt"):
        assert Path(wire.configs[0]["out"], name).read_text() == (flags["out"] / name).read_text()


@pytest.mark.parametrize("method", [RACE, "fedpob-plus", "fedpob-pref"])
def test_a_node_takes_the_flags_of_optimize(tmp_path, endpoint, capsys, method):
    wire = live_wire(tmp_path, endpoint, method, rounds=2)
    del wire.configs[0]["input-template"]
    wire.configs[0] |= {"input-column.1": "title", "input-column.2": "text"}
    wire.hub.run()
    out = Path(wire.configs[0]["out"])
    printed = capsys.readouterr().out
    assert (out / "report.txt").read_text() in printed
    assert "starting prompt" in printed and "test (10)" in printed and "2 agent(s)" in printed
    assert ("Partners, by the chance" in printed) == (method == "fedpob-race")
    with (out / "scored.csv").open(encoding="utf-8-sig") as file:
        assert all(re.search("(?s)subject.*ticket", row["input"]) for row in csv.DictReader(file))
    assert len(endpoint.texts) == len(set(endpoint.texts))
    assert "SECRET" not in repr(wire.heard)


def test_max_calls_holds_over_all_requests_retries_and_crashes(tmp_path, endpoint, capsys, caplog):
    def fault(a, request, deliver):
        if (a, request.header["round"]) == (0, 2):
            with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
                patch.setattr(race.Agent, "observe", die)
                deliver()
        return deliver()

    endpoint.fault = lambda n, body: error(500) if "messages" in body and n % 4 == 0 else None
    wire = live_wire(tmp_path, endpoint, fault=fault)
    wire.configs[0] |= {"max-calls": 50, "workers": 1}
    wire.hub.run()
    embedded = sum(len(request.body.get("input", ())) for request in endpoint.requests)
    assert len(endpoint.requests) <= 50 <= len(endpoint.texts) + embedded
    assert "this run has made 50 calls, and max-calls is 50" in caplog.text
    assert 20 <= len(calls_of(wire.result(0))) < 50
    assert f"Best prompt: {wire.result(0)['best']['prompt']}" in capsys.readouterr().out
    assert len(calls_of(wire.result(1))) == 60


def test_a_race_that_no_node_can_afford_fails_but_leaves_its_answer(tmp_path, endpoint):
    wire = live_wire(tmp_path, endpoint)
    wire.nodes = lambda: [100]
    wire.configs[0]["max-calls"] = 35
    with pytest.raises(RuntimeError, match="no node spent its calls"):
        wire.hub.run()
    assert 0 < len(calls_of(wire.result(0))) <= len(endpoint.texts) < 35


def die(*arguments):
    raise Killed


def test_a_leg_that_was_cut_short_is_not_paid_for_twice(tmp_path, endpoint):
    """Although newer totals have come by the time that the node is back."""
    scores = live.Party.scores

    def fault(a, request, deliver):
        if (a, request.header["round"]) != (0, 3):
            return deliver()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            patch.setattr(live.Party, "scores", lambda party, cells: die(scores(party, cells)))
            deliver()

    wire = live_wire(tmp_path, endpoint, fault=fault)
    record = wire.hub.run()
    searched = [text for text in endpoint.texts if int(text.split()[-1]) < 50]
    assert len(searched) == len(calls_of(wire.result(0))) == 60
    assert_each_call_counted_once([wire.checkpoint(0), wire.checkpoint(1)], record.arrays)


def test_a_race_stops_if_its_examples_change(tmp_path, endpoint, caplog):
    wire = live_wire(tmp_path, endpoint)
    wire.hub.play_round(1)
    examples = tmp_path / "seen.csv"
    examples.write_text(examples.read_text().replace("ticket 3,", "ticket 33,"))
    assert wire.hub.play_round(2) == [1]
    assert "was made with another pool, other examples" in caplog.text


def test_only_the_config_says_where_examples_go(tmp_path, endpoint, monkeypatch, caplog):
    def local(name, max_tokens):
        raise ValueError(f"no local model {name}")

    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setattr("fedpob.llm.Local", local)
    wire = live_wire(tmp_path, endpoint)
    del wire.configs[0]["base-url"]
    assert wire.hub.play_round(1) == [1]
    assert "no local model m" in caplog.text and not endpoint.requests


def test_a_node_can_have_its_pool_written(tmp_path, isolated_client):
    def llm(text):
        if text.startswith("Rule"):
            return "yes"
        return f"Rule {len(endpoint.requests)} says how to answer."

    with MockEndpoint(llm, lambda texts: bag_of_words(texts, D)) as endpoint:
        wire = live_wire(tmp_path, endpoint, calls=12)
        for key in ("prompts", "start-file", "role"):
            del wire.configs[0][key]
        wire.configs[0] |= {"pool-size": 4, "template": "{prompt} {input}", "workers": 1}
        record = wire.hub.run()
    assert wire.result(0)["best"]["prompt"].startswith("Rule")
    assert_each_call_counted_once([wire.checkpoint(0), wire.checkpoint(1)], record.arrays)


@pytest.mark.parametrize("method", [RACE, "fedpob-plus"])
def test_one_node_may_take_shots_and_extract(tmp_path, endpoint, capsys, method):
    wire = live_wire(tmp_path, endpoint, method, rounds=4)
    wire.configs[0] |= {"shots": 2, "extract": r"(\w+)$"}
    wire.hub.run()
    assert "Shots: the best prompt" in capsys.readouterr().out
    (run,) = json.loads(Path(wire.configs[0]["out"], "optimize.json").read_text())["runs"]
    assert run["extract"] == r"(\w+)$"
    rows = [row for pick in run["picks"][0] for row in np.ravel(pick)[::2]]
    assert any("ticket" in run["prompts"][row] for row in rows)
    assert {a for a, _, _ in wire.heard} == {0, 1} and "ticket" not in repr(wire.heard)


def test_a_node_takes_records_an_encoding_and_further_request_fields(tmp_path, endpoint):
    wire = live_wire(tmp_path, endpoint, rounds=2)
    rows = [{"title": "счёт", "text": f"ticket {x}", "queue": "bug"} for x in range(24)]
    nested = json.dumps({"export": {"rows": rows}}, ensure_ascii=False)
    (tmp_path / "seen.json").write_bytes(nested.encode("cp1251"))
    del wire.configs[0]["test"]
    wire.configs[0] |= {"examples": str(tmp_path / "seen.json"), "encoding": "cp1251"}
    wire.configs[0] |= {"records": "export.rows", "request-json": '{"top_k": 1}'}
    wire.hub.run()
    chats = [request.body for request in endpoint.requests if "messages" in request.body]
    assert chats and all(body["top_k"] == 1 and "счёт" in str(body) for body in chats)
