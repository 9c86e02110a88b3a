// The second view: three agents fit one θ to duels that they do not share.
"use strict";

const DUEL_ROUNDS = 60;
const FEDAVG_RATE = 0.1;

// Each agent's duels, as [x, how many]. Each has duelled mostly in one direction.
const DUELS = [
  [
    [[1, 0], 12],
    [[0, 1], 2],
  ],
  [
    [[0, 1], 12],
    [[1, 0], 2],
  ],
  [
    [[0.8, -0.6], 6],
    [[0.6, 0.8], 2],
  ],
];

// Running it

/** An outcome here is a share of wins, chosen so that the agent's own duels are fitted best by `fit`. */
function duelsOf(fit, a) {
  return DUELS[a].flatMap(([x, count]) =>
    zeros(count).map(() => ({ x, won: sigmoid(dot(fit, x)) })),
  );
}

/** With λ = 0 and no dual, line 6's objective is the plain loss of Eq. 5. */
function agentWith(duels, lam) {
  const agent = new PrefAgent([[0, 0]], [0, 0], { kappa_mu: 1, lam });
  agent.duels = [...duels];
  return agent;
}

/** Algorithms 3 and 4. A prompt that duels itself adds no information, so the data stay fixed. */
function playPref(duels, lam) {
  const agents = duels.map((own) => agentWith(own, lam));
  const server = new PrefServer(2, { lam });
  return zeros(DUEL_ROUNDS).map((_, i) => {
    playRound(i + 1, agents, server, () => 1);
    return {
      locals: agents.map((agent) => agent.theta_a),
      duals: agents.map((agent) => agent.g),
      theta: agents[0].theta,
    };
  });
}

/** Each agent descends its own loss from the global model, and the server takes the mean. */
function playFedAvg(duels, steps) {
  const agents = duels.map((own) => agentWith(own, 0));
  let theta = [0, 0];
  const descend = (agent) =>
    zeros(steps).reduce((v) => add(v, agent.gradient(v), -FEDAVG_RATE), theta);
  return zeros(DUEL_ROUNDS).map(() => {
    const locals = agents.map(descend);
    theta = mean(locals);
    return { locals, theta };
  });
}

function simulateDuels(state) {
  const duels = state.fits.map(duelsOf);
  return {
    duels,
    curvatures: duels.map((own, a) => agentWith(own, 0).hessian(state.fits[a])),
    pooled: agentWith(duels.flat(), 0).localModel(),
    pref: playPref(duels, state.lam),
    fedavg: playFedAvg(duels, state.steps),
  };
}

// Drawing it

const DUEL_PLANE = new Plane(380, 2);
const BEFORE_ROUND_1 = { locals: zeroMatrix(3, 2), duals: zeroMatrix(3, 2), theta: [0, 0] };

function methodPlane(state, run, rounds, name, style) {
  const plane = DUEL_PLANE;
  const after = (line) => rounds[roundsPast(state, line) - 1] ?? BEFORE_ROUND_1;
  const { locals } = after(6);
  const { theta } = after(9);
  const trail = [BEFORE_ROUND_1, ...rounds.slice(0, roundsPast(state, 9))];
  const shapes = [];
  state.fits.forEach((fit, a) => {
    const tip = sub(locals[a], scale(after(7).duals?.[a] ?? [0, 0], 0.5));
    shapes.push(
      plane.ellipse(fit, run.curvatures[a], 0.4, `area agent${a}`),
      circle(plane.at(fit), 3, `dot agent${a}`),
      plane.label(fit, [0, fit[1] < 0 ? -1 : 1], `agent ${a + 1} alone`, `agent${a}`),
      arrow(plane.at(locals[a]), plane.at(tip), `curve agent${a}`),
      circle(plane.at(locals[a]), 6, `dot agent${a}`),
    );
  });
  shapes.push(
    path(
      trail.map((round) => plane.at(round.theta)),
      `spoke ${style}`,
    ),
    star(plane.at(run.pooled), 11, "dot truth"),
    plane.label(run.pooled, [1, 0.6], "pooled fit", "truth"),
    circle(plane.at(theta), 10, `curve ${style}`),
    plane.label(theta, [0, -1], "global model", style),
  );
  const handles = state.fits.map((fit, a) =>
    plane.handle(fit, "fits", a, `Agent ${a + 1}'s own fit`),
  );
  const gap = norm(sub(theta, run.pooled));
  const key = rounds[0].duals
    ? "Dots are local models. An arrow is −g, the dual: the pull of that agent's duels."
    : "Dots are local models. Each runs off towards its agent's own fit.";
  return `<figure class="method">
    <figcaption><b>${name}</b> <span>${figure(gap, 3)} from the pooled fit</span></figcaption>
    ${plane.html(`${name}: the global model is at ${theta.map((x) => figure(x))}`, shapes, handles)}
    <p>${key}</p></figure>`;
}

function drawDuels(state, run, width) {
  const gaps = (rounds) => rounds.map(({ theta }) => Math.log10(norm(sub(theta, run.pooled))));
  const distances = chart({
    title: "Distance from the pooled fit, on a logarithmic scale",
    curves: [
      { name: "FedAvg", style: "other", values: gaps(run.fedavg) },
      { name: "FedPOB-Pref", style: "estimate", values: gaps(run.pref) },
    ],
    ticks: [
      { value: -6, words: "≤10⁻⁶" },
      { value: -3, words: "10⁻³" },
      { value: 0, words: "≥1" },
    ],
    t: roundsPast(state, 9),
    width,
  });
  const pref = methodPlane(state, run, run.pref, "FedPOB-Pref", "estimate");
  const fedavg = methodPlane(state, run, run.fedavg, "FedAvg", "other");
  return `<div class="methods">${pref}${fedavg}</div>${distances}`;
}

// What the page needs to know

const FITTING = {
  rounds: DUEL_ROUNDS,
  simulate: simulateDuels,
  lines: (run, t) => (t === 1 ? [1, 6, 7, 9] : [6, 7, 9]),
  draw: drawDuels,
  reach: 1.7,
  title: "The lines of Algorithm 3 that fit θ",
  code: {
    1: [
      "Start with θ̂ = 0 and each dual g = 0",
      "Each shaded ellipse holds the θ that fit one agent's duels well. The star fits all the duels best.",
    ],
    6: [
      "θ<sub>a</sub> = argmin L<sub>a</sub>(θ) − ⟨g<sub>a</sub>, θ⟩ + ½λ‖θ − θ̂‖²",
      "Each agent fits its own duels, but stays near the global model. FedAvg's agents just descend their own loss.",
    ],
    7: [
      "g<sub>a</sub> −= λ(θ<sub>a</sub> − θ̂)",
      "Each dual grows by how far its agent strayed, and cancels that pull in the next round. FedAvg has no such line.",
    ],
    9: [
      "Sync: θ̂ = mean θ<sub>a</sub> − (mean g<sub>a</sub>) / λ",
      "FedPOB-Pref comes to rest where the local models agree and the arrows sum to zero. FedAvg takes the plain mean.",
    ],
  },
  sliders: {
    lam: { name: "Penalty λ", values: [0.1, 0.2, 0.5, 1, 2, 5, 10] },
    steps: { name: "FedAvg's steps", values: [1, 2, 5, 10, 30, 100], whole: true },
  },
  defaults: {
    t: 1,
    line: 1,
    lam: 1,
    steps: 30,
    fits: [
      [1.3, -1.2],
      [-1.2, 1.3],
      [-1, -0.9],
    ],
  },
};
