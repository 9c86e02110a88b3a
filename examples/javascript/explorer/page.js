// The page: it keeps the state, lets people change it, and has the current view draw it.
"use strict";

const byId = (id) => document.getElementById(id);

let state; // everything that the address keeps
let view; // SCORES or FITTING
let run; // every round, as the view simulated it for this state
let timer = null; // while the page plays

// Showing the state

function openAddress() {
  const address = readAddress(location.hash);
  state = address.state;
  view = PRESETS[state.preset].view;
  byId("problem").textContent = address.ignored.length
    ? `This part of the address is unknown or out of range, and was ignored: ${address.ignored.join(", ")}`
    : "";
  byId("caption").textContent = PRESETS[state.preset].caption;
  byId("round").max = view.rounds;
  const links = Object.entries(PRESETS).map(
    ([key, { name }]) =>
      `<a href="#preset=${key}" aria-current="${key === state.preset}">${name}</a>`,
  );
  patch(byId("presets"), links.join(""));
  stopPlaying();
  change({});
}

/** A new world needs a new run, in which the current line may not be reached. */
function change(settings) {
  Object.assign(state, settings);
  run = view.simulate(state);
  const lines = view.lines(run, state.t);
  goTo(state.t, lines.findLast((line) => line <= state.line) ?? lines[0]);
}

function goTo(t, line) {
  Object.assign(state, { t, line });
  show();
}

function show() {
  const width = Math.min(byId("picture").clientWidth, 840); // beyond that, the chart is magnified
  patch(byId("picture"), view.draw(state, run, width));
  patch(byId("code"), codeHtml());
  patch(byId("settings"), Object.keys(view.sliders).map(sliderHtml).join(""));
  for (const key of Object.keys(view.sliders)) {
    byId(key).value = view.sliders[key].values.findIndex((value) => value >= state[key]);
  }
  const [code, story] = view.code[state.line];
  patch(
    byId("narration"),
    `<b>Line ${state.line}.</b> <mark>${code.replaceAll("&emsp;", "")}</mark> ${story}`,
  );
  byId("round-label").textContent = `Round ${state.t} of ${view.rounds}`;
  byId("round").value = state.t;
}

function codeHtml() {
  const lines = Object.entries(view.code).map(
    ([line, [code]]) =>
      `<li value="${line}" aria-current="${line === String(state.line)}">${code}</li>`,
  );
  return `<h2>${view.title}</h2><ol>${lines.join("")}</ol>`;
}

function sliderHtml(key) {
  const { name, values } = view.sliders[key];
  const value = String(state[key]).replace("Infinity", "∞").replace("-", "−");
  return `<label class="slider"><span>${name} <b>${value}</b></span>
    <input id="${key}" type="range" max="${values.length - 1}" aria-valuetext="${value}"></label>`;
}

/** Browsers limit how often an address may change, so it is written when a gesture ends. */
function keepAddress() {
  history.replaceState(null, "", addressOf(state));
}

// Moving in time

const endOf = (t) => view.lines(run, t).at(-1);
const atTheEnd = () => state.t === view.rounds && state.line === endOf(state.t);

function stepForward() {
  const next = view.lines(run, state.t).find((line) => line > state.line);
  if (next) goTo(state.t, next);
  else if (!atTheEnd()) goTo(state.t + 1, view.lines(run, state.t + 1)[0]);
}

function stepBack() {
  const last = view.lines(run, state.t).findLast((line) => line < state.line);
  if (last) goTo(state.t, last);
  else if (state.t > 1) goTo(state.t - 1, endOf(state.t - 1));
}

function finishRound() {
  const t = state.line === endOf(state.t) ? Math.min(state.t + 1, view.rounds) : state.t;
  goTo(t, endOf(t));
}

/** It starts line by line, and gathers speed as the rounds come to look alike. */
function playOn() {
  if (atTheEnd()) {
    stopPlaying();
    return keepAddress();
  }
  const byLine = state.t <= 6;
  if (byLine) stepForward();
  else finishRound();
  timer = setTimeout(playOn, byLine ? 900 / state.t : Math.max(80, 4000 / state.t));
}

function stopPlaying() {
  clearTimeout(timer);
  timer = null;
  byId("play").textContent = "Play";
  byId("narration").ariaLive = "polite";
}

function togglePlaying() {
  if (timer !== null) return stopPlaying();
  if (atTheEnd()) goTo(1, 1);
  byId("play").textContent = "Pause";
  byId("narration").ariaLive = "off"; // a screen reader could not keep up
  playOn();
}

const ACTIONS = {
  restart: () => goTo(1, 1),
  back: stepBack,
  step: stepForward,
  skip: finishRound,
  play: togglePlaying,
};

function act(name) {
  if (name !== "play") stopPlaying();
  ACTIONS[name]();
}

// Moving points

function movePoint(handle, move) {
  const { key, index } = handle.dataset;
  const tidy = (x) => Math.round(100 * clamp(x, -view.reach, view.reach)) / 100;
  change({ [key]: state[key].with(index, move(state[key][index]).map(tidy)) });
}

function drag(event) {
  if (!event.target.matches(".handle") || !event.target.hasPointerCapture(event.pointerId)) return;
  const plane = event.target.parentElement;
  const { left, top, width } = plane.getBoundingClientRect();
  const offset = [event.clientX - left - width / 2, top + width / 2 - event.clientY];
  movePoint(event.target, () => scale(offset, (2 * plane.dataset.reach) / width));
}

// Listening

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const SHORTCUTS = { ArrowLeft: "back", ArrowRight: "step", p: "play", P: "play" };

function pressKey(event) {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (key in ARROWS && target.matches("input")) return;
  if (key in ARROWS && target.matches(".handle")) {
    movePoint(target, (point) => add(point, ARROWS[key], 0.05));
  } else if (key in SHORTCUTS) {
    act(SHORTCUTS[key]);
  } else {
    return;
  }
  event.preventDefault();
}

function slide({ target }) {
  const position = target.valueAsNumber;
  if (target.id === "round") goTo(position, endOf(position));
  else change({ [target.id]: view.sliders[target.id].values[position] });
}

for (const name of Object.keys(ACTIONS)) byId(name).addEventListener("click", () => act(name));
addEventListener("input", slide);
addEventListener("keydown", pressKey);
addEventListener("pointerdown", ({ target, pointerId }) => {
  if (target.matches(".handle")) target.setPointerCapture(pointerId);
});
addEventListener("pointermove", drag);
for (const end of ["click", "change", "keyup", "pointerup"]) {
  byId("picture").parentElement.addEventListener(end, keepAddress);
}
addEventListener("keyup", ({ key }) => key in SHORTCUTS && keepAddress());
addEventListener("hashchange", openAddress);
addEventListener("resize", show);
openAddress();
