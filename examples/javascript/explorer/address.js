// The presets, and the page's state as the part of its address after "#".
// An address names a preset, and then what differs from it: #preset=claim-20&nu=1&t=50
"use strict";

const PRESETS = {
  linucb: {
    name: "One agent",
    view: SCORES,
    caption: `A prompt is a point, and scores higher the further it lies in the direction of the unknown θ*.
      The agent has an estimate θ̂, and an ellipse of doubt around it. With ν = 0 it is greedy.`,
    state: { N: 1, D: Infinity },
  },
  scores: {
    name: "Sharing scores",
    view: SCORES,
    caption: `Each agent has its own prompts, which score higher the further they lie in the direction of θ*.
      Each has an estimate θ̂, and an ellipse of doubt. Step on, and watch what a sync does to the ellipses.`,
    state: {},
  },
  "claim-19": {
    name: "A partner can hurt",
    view: SCORES,
    caption: `Claim 19, in two dimensions. Alone, agent 1 finds its best prompt, B. Its partner has one
      prompt, the same as C. Together, agent 1 hears that C is good, and never tries B. Raise ν to repair that.`,
    state: {
      ...{ t: 200, line: 12, N: 2, nu: 0.3, D: -1, noise: 0 },
      theta: [[1, 0.7]],
      pool1: [
        [-0.6, 0.8],
        [1, 0],
        [0, 1],
      ],
      pool2: [[0, 1]],
    },
  },
  "claim-20": {
    name: "Locked in",
    view: SCORES,
    caption: `Claim 20. At the paper's ν = 0.3, a fair first score keeps A's upper bound above B's for ever,
      although B is far better. The ellipse is too small to hold θ*. Raise ν until the agent escapes.`,
    state: {
      ...{ t: 200, line: 8, N: 1, nu: 0.3, D: 10, noise: 0 },
      theta: [[0.4, 1]],
      pool1: [
        [1, 0],
        [0, 1],
      ],
    },
  },
  duels: {
    name: "Why averaging fails",
    view: FITTING,
    caption: `Three agents keep their duels to themselves, and want the θ that fits all of them best.
      FedPOB-Pref reaches it. FedAvg stops short, unless its agents sync after every step.`,
    state: {},
  },
};

function stateOf(preset) {
  return { preset, ...PRESETS[preset].view.defaults, ...PRESETS[preset].state };
}

function addressOf(state) {
  const usual = stateOf(state.preset);
  const changed = Object.keys(state).filter((key) => String(state[key]) !== String(usual[key]));
  return "#" + ["preset", ...changed].map((key) => `${key}=${state[key]}`).join("&");
}

/** The state that an address describes, and the parts of it that make no sense. */
function readAddress(hash) {
  const given = new Map(new URLSearchParams(hash.slice(1)));
  const known = Object.hasOwn(PRESETS, given.get("preset"));
  const state = stateOf(known ? given.get("preset") : "scores");
  if (known) given.delete("preset");
  const ignored = [];
  for (const [key, text] of given) {
    const value = readSetting(PRESETS[state.preset].view, key, text);
    if (value === null) ignored.push(`${key}=${text}`);
    else state[key] = value;
  }
  return { state, ignored };
}

function readSetting(view, key, text) {
  if (!Object.hasOwn(view.defaults, key)) return null;
  const numbers = text.split(",").map((part) => (part.trim() ? Number(part) : NaN));
  if (Array.isArray(view.defaults[key])) return readPoints(view, key, numbers);

  const position = { t: [1, view.rounds], line: [1, 12] };
  const { values, whole } = view.sliders[key] ?? { values: position[key], whole: true };
  const [x] = numbers;
  const fits = numbers.length === 1 && values[0] <= x && x <= values.at(-1);
  return fits && (!whole || Number.isInteger(x)) ? x : null;
}

function readPoints(view, key, numbers) {
  const count = numbers.length / 2;
  const isPool = key.startsWith("pool");
  const countFits = isPool ? count <= PROMPT_NAMES.length : count === view.defaults[key].length;
  if (!Number.isInteger(count) || !countFits) return null;
  if (!numbers.every((x) => Math.abs(x) <= view.reach)) return null;
  return zeros(count).map((_, i) => numbers.slice(2 * i, 2 * i + 2));
}
