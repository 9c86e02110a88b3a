"""Three kinds of real work, each from a file to best.txt.

The LLMs are made up, but they reply as chat models do: with thinking, fences and worked steps.
"""

import csv
import json
import re
import zlib
from pathlib import Path

import live_kit
import pytest
from live_kit import saved
from mock_endpoint import chat

from fedpob import cli, tasks

isolated = live_kit.isolated
mock = live_kit.mock


def serve(mock, reply):
    """Answer each chat with `reply(system message, user's message)`."""

    def respond(n, body):
        if "messages" in body:
            said = {message["role"]: message["content"] for message in body["messages"]}
            return chat(reply(said.get("system"), said["user"]))

    mock.fault = respond


def run(mock, name, flags, *more):
    models = f"--model toy --base-url {mock.url}"
    if name == "optimize":
        models += f" --embedding-model words --embedding-url {mock.url}"
    assert cli.main([name, *f"{flags} {models}".split(), *more]) == 0


def best():
    return Path("fedpob-out/best.txt").read_text(encoding="utf-8")


def winners_test_rows():
    with open("fedpob-out/scored.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row for row in rows if row["split"] == "test" and row["prompt"] + "\n" == best()]


RULES = "\n".join(
    f"{i}. Tickets from region {i} are handled like all others." for i in range(1, 31)
)
SYSTEM = f"You sort the support tickets of {{company}}.\n\n{RULES}\n\nName the ticket's queue."
HINT = "Read the subject first."
# The subject alone tells billing from refunds, and the body alone tells shipping from both.
TICKETS = [
    ("Invoice {}", "I have a question about a payment,\nand need help.", "billing"),
    ("Return {}", "I have a question about a payment,\nand need help.", "refunds"),
    ("Invoice {}", 'The "express" parcel never came.', "shipping"),
]


def sorter(system, user):
    if system is None:  # it is asked for a rewrite
        lot = zlib.crc32(user.encode())
        ending = HINT if lot % 2 else "Be kind."
        return f"Sure! Here is the rewritten instruction:\n\n{SYSTEM} {ending} (Edition {lot}.)"
    queue = "shipping" if "parcel" in user else "billing"
    if HINT in system and user.startswith("Subject: Return"):
        queue = "refunds"
    return f"This ticket belongs in the **{queue.title()}** queue."


def test_tickets_with_two_input_columns_and_a_long_system_prompt(mock, capsys):
    rows = [[subject.format(i), *rest] for i in range(30) for subject, *rest in TICKETS]
    tasks.write_csv("tickets.csv", ["subject", "body", "queue"], rows)
    Path("system.txt").write_text(SYSTEM + "\n")
    serve(mock, sorter)
    task = "--examples tickets.csv --answer-column queue --metric label --role system"
    task += " --start-file system.txt"
    columns = ["--input-template", r"Subject: {subject}\n{body}"]
    run(mock, "optimize", f"{task} --pool-size 6 --calls 150", *columns)

    assert best().startswith(f"{SYSTEM} {HINT}")
    found = saved()
    assert found["winner"]["test"]["score"] == 1 and "a clear gain" in capsys.readouterr().out
    before = {scores["label"]: scores["start_test"]["score"] for scores in found["classes"]}
    assert before == {"billing": 1, "refunds": 0, "shipping": 1}
    chats = [request.body.get("messages", []) for request in mock.requests]
    sent = {messages[1]["content"] for messages in chats if len(messages) == 2}
    assert sent and sent <= {f"Subject: {subject}\n{body}" for subject, body, _ in rows}

    paid = len(mock.requests)
    run(mock, "score", f"{task} --prompt-file fedpob-out/best.txt --held-out --json", *columns)
    assert json.loads(capsys.readouterr().out)["prompts"][1]["gain"] == found["gain"]
    assert len(mock.requests) == paid


def extractor(system, user):
    name, city, age = re.search(r"(\w+) of (\w+) is (\d+)", user).groups()
    if "JSON" not in user:
        return f"The person is {name}, aged {age}, from {city}."
    person = {"age": int(age), "name": name}
    if "city" in user:
        person["city"] = city
    return f"Here you are:\n```json\n{json.dumps(person, indent=2)}\n```\nAnything else?"


@pytest.mark.parametrize("search", ["--calls 60", "--rounds 3"])
def test_json_extraction(mock, search):
    people = [{"name": f"Zoë{i}", "age": 20 + i, "city": f"Århus{i}"} for i in range(40)]
    lines = [{"input": "{name} of {city} is {age}.".format(**p), "output": p} for p in people]
    Path("people.jsonl").write_text("\n".join(map(json.dumps, lines)))
    pool = ["Who is it?", "Give JSON with name and age.", "Give JSON with name, age and city."]
    Path("pool.txt").write_text("\n".join(pool))
    serve(mock, extractor)
    run(mock, "optimize", f"--examples people.jsonl --prompts pool.txt --metric json {search}")

    assert best() == pool[2] + "\n" and saved()["winner"]["test"]["score"] == 1
    rows = winners_test_rows()
    assert len(rows) == 20
    assert all(json.loads(row["extracted"]) == json.loads(row["target"]) in people for row in rows)


def calculator(system, user):
    boxes, pens, lost = map(int, re.findall(r"\d+", user))
    if "step by step" not in user:
        return f"They lose {lost}, so I guess {boxes * pens:,}."
    steps = f"{boxes} x {pens} = {boxes * pens:,}, less {lost}"
    left = boxes * pens - lost
    return f"<think>Maybe 7?</think>{steps}.\n\nSo $\\boxed{{{left:,}}}$ pens remain, in 2 steps."


def test_worked_arithmetic(mock):
    with open("sums.jsonl", "w") as file:
        for n in range(11, 51):
            question = f"A shop has {n} boxes of 120 pens, and loses 3. How many are left?"
            steps = f"It has {n} * 120 = <<{n}*120={n * 120}>>{n * 120} pens."
            line = {"question": question, "answer": f"{steps}\n#### {n * 120 - 3:,}"}
            print(json.dumps(line), file=file)
    pool = ["Be quick.", "Guess.", "Work it out step by step.", "Give a number."]
    Path("pool.txt").write_text("\n".join(pool))
    serve(mock, calculator)
    flags = "--examples sums.jsonl --prompts pool.txt --metric number --calls 80"
    run(mock, "optimize", flags, "--start", "Answer.")

    assert best() == "Work it out step by step.\n"
    assert (saved()["start"]["test"]["score"], saved()["gain"]["score"]) == (0, 1)
    rows = winners_test_rows()
    assert len(rows) == 20
    for row in rows:
        boxes = int(re.search(r"\d+", row["input"])[0])
        assert float(row["extracted"].replace(",", "")) == boxes * 120 - 3
