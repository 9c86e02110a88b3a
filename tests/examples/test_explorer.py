"""The explorer, opened from disk in Chromium: its numbers are the Python's, and it can be used."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import root

import fedpob

pytestmark = pytest.mark.browser

FOLDER = Path(__file__).resolve().parents[2] / "examples" / "javascript"
PAGE = (FOLDER / "explorer.html").as_uri()
PRESETS = ["linucb", "scores", "claim-19", "claim-20", "duels"]
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser(require):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    require(chromium, "needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens an address. No page may throw, draw a NaN, or load anything from outside its folder."""
    pages = []
    faults = []
    loaded = []

    def visit(address="", width=1280, **device):
        page = browser.new_page(viewport={"width": width, "height": 720}, offline=True, **device)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: loaded.append(request.url))
        page.goto(PAGE + address)
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.context.close()
    assert faults == []
    assert all(url.startswith(FOLDER.as_uri()) for url in loaded)


def lit_line(page):
    return int(page.get_attribute("#code [aria-current=true]", "value"))


def fragment(page):
    return page.evaluate("location.hash")


def run_of(page):
    return json.loads(page.evaluate("JSON.stringify(run)"))  # far quicker than as an object


# ---- Its numbers ---------------------------------------------------------------------------------


def python_scores(state, noise, D):
    """For each round: the agents' estimates, their choices, whether they synced, and the regret."""
    pools = [np.array(state[f"pool{a + 1}"]) for a in range(state["N"])]
    truths = [pool @ state["theta"][0] for pool in pools]
    agents = [fedpob.Agent(pool, nu=state["nu"], lam=state["lam"], D=D) for pool in pools]
    server = fedpob.Server(2)
    regret = 0
    for t in range(1, 201):
        thetas = [agent.theta() for agent in agents]
        played = fedpob.play_round(
            t, agents, server, lambda t, a, p: truths[a][p] + noise[a][t - 1]
        )
        regret += np.mean([truths[a].max() - truths[a][p] for a, p in played.queries.items()])
        yield thetas, list(played.queries.values()), played.exchanges > 0, regret


@pytest.mark.parametrize(
    "address",
    [
        "#preset=claim-19",
        "#preset=claim-20",
        "#N=6&nu=0.7&lam=0.2&D=5&noise=0.5&seed=3&theta=-1,0.3",
    ],
)
def test_the_scores_equal_the_pythons(visit, address):
    page = visit(address + "&t=200&line=12")
    state = page.evaluate("state")
    run = run_of(page)
    final = {}
    for name, D in [("together", state["D"]), ("alone", np.inf)]:
        expected = python_scores(state, run["noise"], D)
        for shown, (thetas, choices, synced, regret) in zip(run[name], expected, strict=True):
            assert_allclose([play["theta"] for play in shown["plays"]], thetas, atol=1e-9)
            assert [play["choice"] for play in shown["plays"]] == choices
            assert shown["synced"] == synced
            assert shown["regret"] == pytest.approx(regret, abs=1e-9)
        final[name] = regret
    words = "{together:.2f} together, {alone:.2f} alone".format(**final)
    assert words in page.inner_text(".chart figcaption")


def test_the_noise_has_the_spread_that_its_slider_says(visit):
    noise = np.array(run_of(visit("#N=6&noise=0.5"))["noise"])
    assert abs(noise.mean()) < 0.05  # 3.5 standard errors
    assert noise.std() == pytest.approx(0.5, abs=0.04)
    assert np.abs(np.corrcoef(noise) - np.eye(6)).max() < 0.3


def test_the_drawn_ellipse_is_where_the_distance_from_the_estimate_is_nu(visit):
    page = visit("#t=7&line=4&nu=0.8")
    play = page.evaluate("run.together[6].plays[0]")
    drawn = page.get_attribute(".agent .area", "points").replace(",", " ").split()
    points = (np.array(drawn, float).reshape(-1, 2) - 130) * [1, -1] * 1.6 / 130
    offsets = points - play["theta"]
    assert_allclose(np.einsum("ni,ij,nj->n", offsets, play["V"], offsets), 0.8**2)


def test_the_duels_equal_the_pythons_and_only_the_dual_reaches_the_pooled_fit(visit):
    run = run_of(visit("#preset=duels&lam=2"))
    Xs = [np.array([duel["x"] for duel in own], float) for own in run["duels"]]
    wins = [np.array([duel["won"] for duel in own]) for own in run["duels"]]
    agents = [fedpob.PrefAgent([[0, 0]], [0, 0], lam=2) for _ in Xs]
    for agent, X, omega in zip(agents, Xs, wins, strict=True):
        agent.X, agent.omega = X, omega
    server = fedpob.PrefServer(2, lam=2)
    for t, shown in enumerate(run["pref"], 1):
        fedpob.play_round(t, agents, server, lambda t, a, pair: 1)
        assert_allclose(shown["locals"], [agent.theta_a for agent in agents], atol=1e-8)
        assert_allclose(shown["duals"], [agent.grad_L for agent in agents], atol=1e-8)
        assert_allclose(shown["theta"], agents[0].theta, atol=1e-8)

    def slope(*members):
        return lambda theta: sum(fedpob.loss_gradient(theta, Xs[a], wins[a]) for a in members)

    theta = np.zeros(2)
    for shown in run["fedavg"]:
        theta = np.mean([fedpob.descend(slope(a), theta, 30, 0.1, adam=False) for a in range(3)], 0)
        assert_allclose(shown["theta"], theta, atol=1e-9)

    pooled = root(slope(0, 1, 2), [0, 0], tol=1e-12).x
    assert_allclose(run["pooled"], pooled, atol=1e-8)
    assert_allclose(run["pref"][-1]["theta"], pooled, atol=1e-6)
    assert np.linalg.norm(theta - pooled) > 0.5


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("#preset=claim-19", "Best picks: 0 of 200, alone 199"),
        ("#preset=claim-20", "Best picks: 0 of 200, alone 0"),
    ],
)
def test_a_claims_preset_shows_the_claim_and_more_optimism_repairs_it(visit, address, words):
    page = visit(address)
    assert page.inner_text(".agent p") == words
    page.get_by_label("Optimism").press("End")
    assert int(page.inner_text(".agent p b")) > 150


# ---- Using it ------------------------------------------------------------------------------------


def test_the_keyboard_steps_through_the_lines_and_a_sync_adds_four(visit):
    page = visit("#preset=claim-19&t=1&line=1")
    lines = []
    for _ in range(13):
        lines.append(lit_line(page))
        page.keyboard.press("ArrowRight")
    assert lines == [*range(1, 13), 2]

    page = visit("#preset=claim-20&t=1&line=8")
    page.keyboard.press("ArrowRight")
    assert (lit_line(page), page.inner_text("#round-label")) == (2, "Round 2 of 200")
    page.keyboard.press("ArrowLeft")
    assert (lit_line(page), page.inner_text("#round-label")) == (8, "Round 1 of 200")


def test_play_runs_to_the_end_and_stops(visit):
    page = visit("#t=197")
    page.click("#play")
    page.wait_for_url("**/*t=200*")
    assert page.inner_text("#play") == "Play"


def test_a_point_moves_by_mouse_and_by_key_and_the_address_restores_it_all(visit):
    page = visit("#t=9&line=5")
    plane = page.locator(".plane").first.bounding_box()
    truth = page.get_by_label("The true θ*").first
    truth.hover()
    page.mouse.down()
    page.mouse.move(plane["x"] + plane["width"] / 4, plane["y"] + plane["height"] / 4, steps=3)
    page.mouse.up()
    assert "theta=-0.8,0.8" in fragment(page)

    page.get_by_label("Prompt B of agent 2").focus()
    for key in ["ArrowUp", "ArrowUp", "ArrowLeft"]:
        page.keyboard.press(key)
    assert page.evaluate("state.pool2[1]") == [0.9, -0.2]
    page.get_by_label("Sync threshold").press("End")
    assert "0 syncs" in page.inner_text(".server")
    assert visit(fragment(page)).inner_html("main") == page.inner_html("main")


def test_a_finger_drags_a_point_on_a_phone(visit):
    page = visit(width=360, has_touch=True, is_mobile=True)
    handle = page.get_by_label("Prompt A of agent 1")
    handle.scroll_into_view_if_needed()
    box = handle.bounding_box()
    x, y = box["x"] + 13, box["y"] + 13
    device = page.context.new_cdp_session(page)
    for kind, dy in [("touchStart", 0), ("touchMove", 40), ("touchMove", 85)]:
        device.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y + dy}]}
        )
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_url("**/*pool1=*")
    assert_allclose(page.evaluate("state.pool1[0]"), [-0.6, 0], atol=0.03)


@pytest.mark.parametrize("width", [320, 1024, 1920])
def test_every_preset_fits_the_width(visit, width):
    page = visit(width=width)
    for i, preset in enumerate(PRESETS):
        page.locator("nav a").nth(i).click()
        page.wait_for_function("preset => state.preset === preset", arg=preset)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_bad_address_is_named_as_text_and_the_rest_of_it_is_used(visit):
    bad = ["nu=-1", "N=2.5", "lam=", "theta=1", "pool1=9,9", "t=999", "constructor=1", "D=<img>"]
    page = visit("#" + "&".join(["preset=nothing", *bad, "noise=0.25"]))
    assert page.inner_text("#problem").endswith(", ".join(["preset=nothing", *bad]))
    assert page.evaluate("addressOf(state)") == "#preset=scores&noise=0.25"


@pytest.mark.parametrize(
    "address",
    [
        "#nu=0&theta=0,0&pool1=0,0&pool2=1,1,1,1&lam=0.1&noise=1&t=200&line=12",
        "#preset=duels&lam=0.1&steps=100&fits=1.7,1.7,-1.7,-1.7,1.7,-1.7&t=60&line=9",
        "#preset=duels&lam=10&fits=0,0,0,0,0,0&t=2",
    ],
)
def test_the_edges_of_the_settings_are_drawn(visit, address):
    page = visit(address)
    assert page.inner_text("#problem") == ""
    assert page.locator(".plane").count() > 1
    assert "NaN" not in page.inner_html("main")
