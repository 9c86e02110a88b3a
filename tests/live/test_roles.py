"""The prompt as a system message, and variables that go out unfilled."""

import json
import sqlite3

import live_kit
import pytest
from live_kit import EXAMPLES, PROMPTS, command, saved, toy
from mock_endpoint import chat, error

from fedpob import cli, live
from fedpob.llm import Endpoint, Function, Local, Question, ask_whole
from fedpob.store import Store

isolated = live_kit.isolated
mock = live_kit.mock


def toy_with_system(text, system):
    return toy(f"Instruction: {system}\n\nInput: {text}\n Output:")


def test_the_prompt_is_the_system_message_and_the_input_is_the_users(mock):
    def reply(n, body):
        system, user = body["messages"]
        assert (system["role"], user["role"]) == ("system", "user")
        return chat(toy_with_system(user["content"], system["content"]))

    mock.fault = reply
    assert cli.main(command(mock, "--role system")) == 0
    assert saved()["winner"]["prompt"].endswith("level 4")
    assert saved()["winner"]["test"]["score"] == 1
    assert {r.body["messages"][0]["content"] for r in mock.requests} <= set(PROMPTS)
    assert set(mock.texts) == {x for x, _ in EXAMPLES}


def test_under_the_system_role_the_template_shapes_the_users_message(mock):
    model = Endpoint("toy", mock.url)
    live.score(model, "Be brief.", [("{prompt}", "a")], role="system", template="Q: {input}")
    assert [m["content"] for m in mock.requests[0].body["messages"]] == ["Be brief.", "Q: {prompt}"]
    with pytest.raises(ValueError, match="not {prompt}"):
        live.score(model, "Be brief.", EXAMPLES, role="system", template="{prompt} {input}")
    with pytest.raises(ValueError, match="user or system"):
        live.score(model, "Be brief.", EXAMPLES, role="assistant")
    assert len(mock.requests) == 1


def test_only_a_system_message_adds_to_a_requests_key():
    model = Function(lambda text, system="none": system, "f")
    questions = [Question("hi"), Question("hi", "one"), Question("hi", "two")]
    with Store("replies.sqlite") as store:
        assert [r.text for r in ask_whole(model, questions, store)] == ["none", "one", "two"]
    db = sqlite3.connect("replies.sqlite")
    requests = [json.loads(r) for (r,) in db.execute("SELECT request FROM replies ORDER BY rowid")]
    db.close()
    assert "system" not in requests[0]
    assert requests[1] == {**requests[0], "system": "one"}


def test_a_function_gets_the_system_message_or_is_refused():
    assert live.score(toy_with_system, "Reply at level 2", EXAMPLES, role="system") == 1 / 2
    with pytest.raises(ValueError, match=r"\(text, system\)"):
        live.score(toy, "Reply at level 2", EXAMPLES, role="system")


@pytest.mark.parametrize(
    "message", ["System role not supported", "Developer instruction is not enabled for gemma"]
)
def test_an_endpoint_without_system_messages_says_so(mock, message):
    mock.fault = lambda n, body: error(400, message)
    with pytest.raises(RuntimeError, match="use --role user"):
        live.score(Endpoint("toy", mock.url), "Be brief.", EXAMPLES, role="system")


@pytest.mark.models
def test_a_local_chat_model_reads_the_system_message_and_another_model_is_refused():
    model = Local("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=12)
    names = ["Marvin", "Alice"]
    questions = [Question("What is your name?", f"Your name is {name}.") for name in names]
    with Store() as store:
        for name, reply in zip(names, ask_whole(model, questions, store), strict=True):
            assert name in reply.text
        with pytest.raises(ValueError, match="use --role user"):
            ask_whole(Local("google/flan-t5-small"), questions, store)


@pytest.mark.parametrize("variable", ["{name}", "{{ name }}", "${name}", "{input}", "{user.name}"])
@pytest.mark.parametrize("role", ["user", "system"])
def test_a_variable_that_goes_out_unfilled_is_named_once(mock, caplog, variable, role):
    prompts = [f"Greet {variable}.", f"Thank {variable}."]
    live.record(Endpoint("toy", mock.url), prompts, EXAMPLES[:2], role=role)
    assert caplog.text.count(f"{variable} will go out unfilled") == 1
    assert all(variable in str(r.body["messages"]) for r in mock.requests)


def test_a_variable_in_the_template_is_named_too(caplog):
    live.score(toy, "Reply.", EXAMPLES[:1], template="{prompt} {context} {input}")
    assert "{context} will go out unfilled" in caplog.text


@pytest.mark.parametrize(
    "prompt", ['Reply as {"label": "spam"}.', r"End with \boxed{x} or \frac{a}{b}.", "Give {}."]
)
def test_other_braces_are_no_variables(caplog, prompt):
    live.score(toy, prompt, [("{name}", "a")])
    assert "unfilled" not in caplog.text
