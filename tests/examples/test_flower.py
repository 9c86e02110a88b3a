"""The four methods that score whole prompts, between a server and its nodes. Needs no Flower."""

import json
import logging
import re
from pathlib import Path

import numpy as np
import pytest
from flower_kit import ROUNDS, D, Killed, Wire, assert_same_run, run_config
from mock_endpoint import MockEndpoint, error

import fedpob
from fedpob import experiments, methods, tasks

# isort: split
import launch
from federation.hub import Hub
from federation.parties import TableParty
from federation.protocol import Packet, load, make_terms, save

FOUR = ["fedpob", "fedpob-pref", "fedpob-plus", "fedpob-pref-plus"]


def assert_each_round_counted_once(wire, record):
    """The server's totals are the sums over all that the nodes played."""
    W, b = np.zeros((D, D)), np.zeros(D)
    for a in range(3):
        U, result = wire.table(a).embeddings, wire.result(a)
        for pick, feedback in zip(result["picks"], result["feedback"], strict=True):
            x = U[pick[0]] - U[pick[1]] if isinstance(pick, list) else U[pick]
            W, b = W + np.outer(x, x), b + feedback * x
    np.testing.assert_allclose(record.arrays["W_sync"], W, atol=1e-12)
    if "b_sync" in record.arrays:
        np.testing.assert_allclose(record.arrays["b_sync"], b, atol=1e-12)


# ---- The same run as in one process


@pytest.mark.parametrize("method", FOUR)
def test_equals_the_run_in_one_process(tmp_path, method):
    wire = Wire(tmp_path, method, seed=3)
    record, tables = wire.hub.run(), [wire.table(a) for a in range(3)]
    coins = [np.random.default_rng([3, 5, a]) for a in range(3)]

    def feedback(t, a, q):
        s = tables[a].scores
        return (
            s[q]
            if np.ndim(q) == 0
            else int(coins[a].random() * (1 + np.exp(s[q[1]] - s[q[0]])) < 1)
        )

    setup = methods.Setup([t.embeddings for t in tables], D, 3, ROUNDS, [t.prompts for t in tables])
    settings = experiments.find_method(method).settings(wire.terms)
    want = experiments.play(method, setup, feedback, settings, reference=True)
    assert record.header["sync_rounds"] == want["sync_rounds"] != []
    for key in ("picks", "feedback", "best"):
        assert [wire.result(a)[key] for a in range(3)] == want[key]
    assert launch.compare(wire.terms, wire.configs, record)


def test_a_node_that_did_not_ask_uploads_too(tmp_path):
    wire = Wire(tmp_path, settings="threshold=4")
    table = Path(wire.configs[2]["table"])  # with one prompt, its determinant grows slowly
    table.write_text("prompt,score\nonly,0.5\n")
    np.save(table.with_suffix(".npy"), np.eye(1, D))
    assert launch.compare(wire.terms, wire.configs, wire.hub.run())
    asked = [reply for _, request, reply in wire.heard if request["kind"] == "upload"]
    assert asked and all(reply.arrays for reply in asked)
    assert len(wire.hub.sync_rounds) < ROUNDS


@pytest.mark.parametrize("what", ["picks of agent 1", "sync rounds", "b_sync"])
def test_the_comparison_sees_a_difference(tmp_path, capsys, what):
    wire = Wire(tmp_path)
    record, result = wire.hub.run(), wire.result(1)
    result["picks"][-1] += what == "picks of agent 1"
    wire.checkpoint(1).with_suffix(".json").write_text(json.dumps(result))
    record.header["sync_rounds"][0] += what == "sync rounds"
    record.arrays["b_sync"][0] += 1e-8 * (what == "b_sync")
    assert not launch.compare(wire.terms, wire.configs, record)
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "DIFFER" in line]
    assert what in line


# ---- What leaves a node


@pytest.mark.parametrize("method", FOUR)
def test_only_the_algorithms_messages_leave_a_node(tmp_path, method):
    wire = Wire(tmp_path, method)
    wire.hub.run()
    agents, server, _ = wire.team()
    uploads, aggregate = {}, server.aggregate
    server.aggregate = lambda messages: (uploads.update({t: messages}), aggregate(messages))[1]
    for t in range(1, ROUNDS + 1):
        fedpob.play_round(t, agents, server, lambda t, a, _: wire.result(a)["feedback"][t - 1])
    for a, request, reply in wire.heard:
        t = request["round"]
        # Nothing in the header is news to the server, but for whether an upload comes with it.
        last = t if reply.arrays else request["added"]
        public = {"terms": wire.terms, "agent": a, "synced": request["sync"], "upload": last}
        assert reply.header == public
        if reply.arrays:
            np.testing.assert_equal(reply.arrays, uploads[t][a]._asdict())
    assert sum(bool(reply.arrays) for *_, reply in wire.heard) == 3 * len(uploads) > 0


@pytest.mark.parametrize("kind", [RuntimeError, KeyError])
def test_an_errors_text_stays_on_the_node(tmp_path, monkeypatch, caplog, kind):
    def failing(party, row):
        raise kind(f"the LLM rejected {party.pool.prompts[row]}")

    def fault(a, request, deliver):
        with monkeypatch.context() as patch:
            if (a, request.header["round"]) == (1, 3):
                patch.setattr(TableParty, "score", failing)
            return deliver()

    wire = Wire(tmp_path, fault=fault, settings="threshold=-1")
    record = wire.hub.run()
    assert [r for a, ask, r in wire.heard if (a, ask["round"]) == (1, 3)] == [
        ({"failed": True}, {})
    ]
    assert [r.module for r in caplog.records if "SECRET" in r.getMessage()] == ["node"]
    assert wire.result(1)["rounds"] == [1, 2, 4, 5, 6, 7, 8]  # a failure is not a score
    assert_each_round_counted_once(wire, record)


def test_an_upload_of_one_round_gives_that_round_away(tmp_path):
    """The limit that docs/federation.md states: the server need only know the pool."""
    wire = Wire(tmp_path, settings="threshold=-1")
    wire.hub.run()
    U, result = wire.table(0).embeddings, wire.result(0)
    uploads = [reply.arrays for a, _, reply in wire.heard if a == 0 and reply.arrays]
    picks = [int(np.argmax([u @ m["W_new"] @ u for u in U])) for m in uploads]
    assert picks == result["picks"]
    scores = [U[p] @ m["b_new"] for p, m in zip(picks, uploads, strict=True)]
    assert scores == pytest.approx(result["feedback"])


def test_the_survey_of_fedpob_plus_gives_the_first_score_away(tmp_path):
    """Another limit that docs/federation.md states."""
    wire = Wire(tmp_path, "fedpob-plus", rounds=1)
    wire.hub.run()
    a, _, reply = wire.heard[0]
    assert reply.arrays["moments"][2].tolist() == [1, *wire.result(a)["feedback"]]


def test_each_node_scores_with_its_own_examples_llm_and_key(tmp_path, monkeypatch, caplog):
    def llm(text):  # prompt i gets the first i mod 5 inputs right
        i, x = map(int, re.findall(r"\d+", text))
        return "yes" if x < i % 5 else "no"

    wire = Wire(tmp_path, agents=2, settings="threshold=-1, repeats=false", rounds=4)
    with MockEndpoint(llm) as first, MockEndpoint(llm) as second:
        for a, (config, endpoint) in enumerate(zip(wire.configs, (first, second), strict=True)):
            examples = tmp_path / f"examples{a}.csv"
            examples.write_text("input,answer\n" + "".join(f"{x},yes\n" for x in range(4 + a)))
            config |= {"prompts": config.pop("table"), "examples": str(examples), "model": f"m{a}"}
            config |= {"base-url": endpoint.url, "api-key-env": f"KEY{a}"}
            monkeypatch.setenv(f"KEY{a}", f"SECRET-key-of-party-{a}")
        second.fault = lambda n, body: error(400, "SECRET excuse") if n == 8 else None
        wire.hub.run()
    assert [wire.result(a)["rounds"] for a in range(2)] == [[1, 2, 3, 4], [1, 3, 4]]
    for a, endpoint in enumerate((first, second)):
        prompts, result = tasks.read_pool(wire.configs[a]["prompts"]).prompts, wire.result(a)
        numbers = [int(prompts[p].split()[-1]) for p in result["picks"]]
        assert result["feedback"] == [i % 5 / (4 + a) for i in numbers]
        sent = {(r.headers["Authorization"], r.body["model"]) for r in endpoint.requests}
        assert sent == {(f"Bearer SECRET-key-of-party-{a}", f"m{a}")}
    assert len(first.texts) == len(set(first.texts)) == 16
    assert "SECRET" not in repr(wire.heard)
    assert [r.module for r in caplog.records if "SECRET" in r.getMessage()] == ["node"]
    assert not any(b"SECRET-key" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


# ---- Nodes that die or stay away


@pytest.mark.parametrize("method", FOUR)
@pytest.mark.parametrize("when", ["while saving", "after saving"])
def test_a_node_killed_in_every_request_resumes(tmp_path, monkeypatch, method, when):
    def die(file, **arrays):
        file.write(b"half a checkpoint")
        raise Killed

    def fault(a, request, deliver):
        if a == 1 and when == "while saving":
            with monkeypatch.context() as patch, pytest.raises(Killed):
                patch.setattr(np, "savez", die)
                deliver()
        elif a == 1:
            deliver()  # the reply is lost
        return deliver()

    wire = Wire(tmp_path / "a", method, fault)
    assert_same_run(wire, wire.hub.run(), Wire(tmp_path / "b", method))


@pytest.mark.parametrize("method", FOUR)
def test_the_others_go_on_without_an_absent_node(tmp_path, caplog, method):
    away = {3, 4, 5}
    wire = Wire(
        tmp_path, method, lambda a, r, go: None if a == 2 and r.header["round"] in away else go()
    )
    record = wire.hub.run()
    assert "round 3: agent 2 did not answer in time" in caplog.text
    agents, server, _ = wire.team()
    told = [dict(zip(r["rounds"], r["feedback"], strict=True)) for r in map(wire.result, range(3))]
    rounds = [
        fedpob.play_round(t, agents, server, lambda t, a, _: told[a][t], range(3 - (t in away)))
        for t in range(1, ROUNDS + 1)
    ]
    assert record.header["sync_rounds"] == [t for t, r in enumerate(rounds, 1) if r.exchanges]
    assert away & set(record.header["sync_rounds"])
    for a in range(3):
        want = np.array([r.queries[a] for r in rounds if a in r.queries]).tolist()
        assert wire.result(a)["picks"] == want


@pytest.mark.parametrize("method", ["fedpob", "fedpob-pref"])
@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_lost_or_counted_twice_on_a_bad_network(tmp_path, method, seed):
    rng = np.random.default_rng(seed)

    def fault(a, request, deliver):
        if a == 0 or request.header["round"] > 10:
            return deliver()
        replies = [deliver() for _ in range(rng.integers(3))]  # never, once or twice
        return replies[-1] if replies and rng.random() < 0.6 else None

    # Once the network is sound, a sync in every round empties every buffer.
    settings = "threshold=-1" if method == "fedpob" else ""
    wire = Wire(tmp_path, method, fault, rounds=12, settings=settings)
    assert_each_round_counted_once(wire, wire.hub.run())
    assert any(r.arrays and r.header["upload"] < ask["round"] for _, ask, r in wire.heard)


def test_an_app_that_cannot_load_is_named(tmp_path, caplog):
    wire = Wire(tmp_path, fault=lambda a, r, go: Packet({"unloaded": True}, {}) if a else go())
    assert wire.hub.play_round(1) == [0]
    assert "round 1: node 99 could not load the app" in caplog.text


def test_a_run_that_nobody_answers_stops(tmp_path):
    with pytest.raises(RuntimeError, match="no node took part in round 1"):
        Wire(tmp_path, fault=lambda a, request, deliver: None).hub.run()


def rewrite(path, **changes):
    header, arrays = load(path)
    save(path, Packet(header | changes, arrays))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "cannot be read"),
        (lambda path: rewrite(path, format=2), "has format 2, not 1"),
        (lambda path: save(path, Packet({}, {})), "is no checkpoint"),
        (
            lambda p: np.save(p.parent / "table.npy", -np.load(p.parent / "table.npy")),
            "another pool",
        ),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_left_alone(tmp_path, caplog, damage, message):
    wire = Wire(tmp_path)
    wire.hub.play_round(1)
    damage(wire.checkpoint(1))
    before = wire.checkpoint(1).read_bytes()
    assert wire.hub.play_round(2) == [0, 2]
    assert message in caplog.text and "run-7.npz" in caplog.text
    assert wire.checkpoint(1).read_bytes() == before


# ---- Replies that are refused


def first_array(change):
    def spoil(reply):
        name = next(iter(reply.arrays))
        reply.arrays[name] = change(reply.arrays[name])

    return spoil


SPOILED = {
    "shape": (first_array(lambda x: x[..., :-1]), "shape"),
    "NaN": (first_array(lambda x: x * np.nan), "finite"),
    "text": (first_array(lambda x: x.astype(str)), "must "),
    "missing array": (lambda r: r.arrays.popitem(), "must hold exactly"),
    "encoder": (lambda r: r.header["terms"].update({"embedding-model": "e5"}), "model is 'e5'"),
    "seed": (lambda r: r.header["terms"].update(seed=9), "its seed is 9, but the run's is 0"),
    "version": (lambda r: r.header["terms"].update(format=2), "its format is 2"),
    "number": (lambda r: r.header.update(agent=0), "claims to be agent 0"),
    "repeat": (lambda r: r.header.update(upload=1), "round 1 is already in the totals"),
    "no header": (lambda r: r.header.clear(), "malformed"),
}


@pytest.mark.parametrize(
    ("method", "kind"),
    [("fedpob", kind) for kind in SPOILED] + [(m, k) for m in FOUR[1:] for k in ("shape", "NaN")],
)
def test_a_bad_upload_is_refused_and_changes_nothing(tmp_path, caplog, method, kind):
    spoil, message = SPOILED[kind]

    def spoiled(a, request, deliver):
        reply = deliver()
        if (a, request.header["round"]) == (1, 2):
            spoil(reply)
        return reply

    def lost(a, request, deliver):
        reply = deliver()
        return None if (a, request.header["round"]) == (1, 2) else reply

    changes = {"rounds": 3, "settings": "threshold=-1" if method == "fedpob" else ""}
    wire = Wire(tmp_path / "a", method, spoiled, **changes)
    record = wire.hub.run()
    (line,) = [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]
    assert line.startswith("round 2: agent 1 is refused: ") and message in line
    assert_same_run(wire, record, Wire(tmp_path / "b", method, lost, **changes))


def test_a_node_with_other_embeddings_is_refused_before_it_spends(tmp_path, caplog):
    wire = Wire(tmp_path)
    wire.configs[1]["embedding-model"] = "e5"
    narrow = Path(wire.configs[2]["table"]).with_suffix(".npy")
    np.save(narrow, np.load(narrow)[:, :4])
    assert wire.hub.play_round(1) == [0]
    assert "node 99 is refused: its embedding-model is 'e5', but the run's is 'sent" in caplog.text
    assert "node 98 is refused: its dimension is 4, but the run's is 6" in caplog.text
    assert not wire.checkpoint(1).exists() and not wire.checkpoint(2).exists()


def test_a_checkpoint_with_another_setting_is_refused(tmp_path, caplog):
    wire = Wire(tmp_path)
    wire.hub.play_round(1)
    rewrite(wire.checkpoint(1), terms=wire.terms | {"lam": 2.0})
    assert wire.hub.play_round(2) == [0, 2]
    assert "agent 1 is refused: its lam is 2.0, but the run's is 1.0" in caplog.text


# ---- Configuration


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "random"}, "unknown method 'random'"),
        ({"settings": "mu=1"}, "fedpob has no setting 'mu'"),
        ({"settings": "trigger=fresh"}, "settings must look like"),
        ({"settings": "lam=0"}, "lam must be positive"),
        ({"settings": "repeats='no'"}, "repeats must be true or false"),
        ({"rounds": 0}, "rounds must be a whole number"),
        ({"calls": 100}, "fedpob counts rounds, not calls"),
        ({"method": "fedpob-race", "settings": ""}, "calls, each node's budget in a race, must"),
    ],
)
def test_a_bad_run_config_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        Hub(make_terms(run_config() | changes), None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(tabel="x"), "has no key 'tabel'"),
        (lambda config: config.pop("table"), "needs examples, model"),
        (lambda config: config.update(calls=9), "has no key 'calls'"),
        (lambda config: config.update({"max-calls": -1}), "max-calls must be a whole number"),
        (lambda config: config.update(agent=3), "agent must be a whole number from 0 to 2"),
        (lambda config: config.update(table="missing.csv"), "missing.csv"),
    ],
)
def test_a_bad_node_config_is_named_in_the_nodes_log(tmp_path, caplog, change, message):
    wire = Wire(tmp_path)
    change(wire.configs[1])
    assert wire.hub.play_round(1) == [0, 2]
    assert [r.module for r in caplog.records if message in r.getMessage()] == ["node"]


def test_the_released_flags_of_the_launcher_mean_what_they_did():
    released = {"method": "fedpob", "settings": "", "agents": 3, "rounds": 12, "calls": 0}
    assert vars(launch.parse([])).items() >= released.items()
    assert launch.read_table(launch.parse([])).task == "opposites"
    words = "--method fedpob-pref --settings lam=2 --agents 2 --rounds 3 --table t.csv --out o"
    given = {"method": "fedpob-pref", "settings": "lam=2", "agents": 2, "rounds": 3}
    given |= {"table": Path("t.csv"), "out": Path("o")}
    assert vars(launch.parse(words.split())).items() >= given.items()
