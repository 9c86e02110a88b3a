"""A prompt that draws empty replies loses. A model that gives no others stops the run."""

import live_kit
import pytest
from live_kit import PROMPTS, REQUEST, command, saved, toy
from mock_endpoint import MockEndpoint

from fedpob import cli, tasks

isolated = live_kit.isolated


def mute_under_the_first(count):
    """The toy, but with nothing to say under the first prompts that it meets."""
    mute = []

    def llm(text):
        prompt = REQUEST.fullmatch(text)[1]
        if len(mute) < count and prompt not in mute:
            mute.append(prompt)
        return "" if prompt in mute else toy(text)

    return llm, mute


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("flags", ["--rounds 10", "--calls 100"])
def test_mute_prompts_that_come_first_lose(flags, count):
    llm, mute = mute_under_the_first(count)
    with MockEndpoint(llm) as mock:
        assert cli.main(command(mock, f"{flags} --workers 1")) == 0
    winner = saved()["winner"]
    assert winner["prompt"] not in mute and winner["test"]["score"] > 0.5


@pytest.mark.parametrize("name", ["score", "record"])
def test_a_mute_prompt_stops_no_comparison(name):
    tasks.write_csv("two.csv", ["prompt"], [[prompt] for prompt in PROMPTS[-2:]])
    tasks.write_csv("many.csv", ["input", "answer"], [(f"word{i}", "x") for i in range(60)])
    with MockEndpoint(mute_under_the_first(1)[0]) as mock:
        flags = "--examples many.csv --prompts two.csv --workers 1"
        if name == "record":
            flags += f" --embedding-url {mock.url} --embedding-model e"
        assert cli.main(command(mock, flags, name)) == 0


@pytest.mark.parametrize(
    ("name", "flags", "most"),
    [
        ("optimize", "--rounds 10", 60),
        ("optimize", "--calls 200", 16),
        ("score", "--prompts one.csv", 40),
    ],
)
def test_a_model_with_nothing_to_say_is_stopped_soon(capsys, name, flags, most):
    tasks.write_csv("one.csv", ["prompt"], [PROMPTS[:1]])
    with MockEndpoint(lambda text: "") as mock:
        assert cli.main(command(mock, f"{flags} --workers 1", name)) == 1
        assert len(mock.texts) <= most
    assert "replies are empty" in capsys.readouterr().err
