// The first view: Algorithm 1 in two dimensions, line by line.
"use strict";

const SCORE_ROUNDS = 200;
const PROMPT_NAMES = "ABCDEFGH";

// Running it

/** Standard normal draws from a seed: the generator Mulberry32, then Box and Muller's transform. */
function normalDraws(seed) {
  const uniform = () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let z = Math.imul(seed ^ (seed >>> 15), seed | 1);
    z ^= z + Math.imul(z ^ (z >>> 7), z | 61);
    return (((z ^ (z >>> 14)) >>> 0) + 0.5) / 2 ** 32;
  };
  return () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
}

/** Plays every round with fedpob.js, and notes what each agent held on the way. */
function playScores(pools, truths, noise, settings) {
  const agents = pools.map((pool) => new Agent(pool, settings));
  const server = new Server(2);
  const rounds = [];
  let regret = 0;
  for (let t = 1; t <= SCORE_ROUNDS; t++) {
    const score = (a, p) => truths[a][p] + noise[a][t - 1];
    const shared = agents[0].t_last; // the rounds that every agent knows of
    const { choices, uploaded } = playRound(t, agents, server, score);
    regret += mean(choices.map((p, a) => Math.max(...truths[a]) - truths[a][p]));
    const plays = agents.map((agent, a) => ({
      ...agent.seen,
      choice: choices[a],
      score: score(a, choices[a]),
      trigger: agent.trigger_value,
      asks: agent.wantsSync(),
    }));
    rounds.push({ plays, shared, regret, synced: uploaded.length > 0 });
  }
  return rounds;
}

/** The agents run twice, on the same noise: together, and with a threshold that is never met. */
function simulateScores(state) {
  const { nu, lam, D } = state;
  const pools = zeros(state.N).map((_, a) => state[`pool${a + 1}`]);
  const truths = pools.map((pool) => pool.map((u) => dot(state.theta[0], u)));
  const noise = pools.map((_, a) => {
    const draw = normalDraws(1000 * state.seed + a);
    return zeros(SCORE_ROUNDS).map(() => state.noise * draw());
  });
  const together = playScores(pools, truths, noise, { nu, lam, D });
  const alone = playScores(pools, truths, noise, { nu, lam, D: Infinity });
  return { pools, truths, noise, together, alone };
}

/** The lines that some agent runs in round t. */
function scoreLines(run, t) {
  const first = t === 1 ? [1] : [];
  const last = run.together[t - 1].synced ? [9, 10, 11, 12] : [];
  return [...first, 2, 3, 4, 5, 6, 7, 8, ...last];
}

// Drawing it

const SCORE_PLANE = new Plane(260, 1.6);

/** Agent a's notes of the last round in which `line` ran. Round 1 begins with those of line 1. */
const lastPlay = (state, run, a, line) =>
  run.together[Math.max(0, roundsPast(state, line) - 1)].plays[a];

function agentPlane(state, run, a) {
  const plane = SCORE_PLANE;
  const [truth] = state.theta;
  const { V } = lastPlay(state, run, a, 3);
  const { theta } = lastPlay(state, run, a, 4);
  const choice = state.line >= 5 ? lastPlay(state, run, a, 5).choice : null;
  const shapes = [plane.ellipse(theta, V, state.nu, "area estimate")];
  const handles = [plane.handle(truth, "theta", 0, "The true θ*")];
  run.pools[a].forEach((u, p) => {
    const style = p === choice ? "chosen" : "prompt";
    shapes.push(
      path([plane.at([0, 0]), plane.at(u)], `spoke ${style}`),
      circle(plane.at(u), p === choice ? 7 : 4.5, `dot ${style}`),
      plane.label(u, u, PROMPT_NAMES[p], style),
    );
    handles.push(plane.handle(u, `pool${a + 1}`, p, `Prompt ${PROMPT_NAMES[p]} of agent ${a + 1}`));
  });
  shapes.push(
    star(plane.at(truth), 9, "dot truth"),
    plane.label(truth, truth, "θ*", "truth"),
    circle(plane.at(theta), 4.5, "dot estimate"),
    plane.label(theta, scale(truth, -1), "θ̂", "estimate"),
  );
  return plane.html(
    `Agent ${a + 1} estimates θ at ${theta.map((x) => figure(x))}`,
    shapes,
    handles,
  );
}

/** Line 5's two terms for each prompt, beside its true score. */
function agentBounds(state, run, a) {
  const { theta, ucb, choice } = lastPlay(state, run, a, 5);
  const pool = run.pools[a];
  const means = pool.map((u) => dot(theta, u));
  const heights = [...ucb, ...means, ...run.truths[a]];
  const [low, high] = [Math.min(-1, ...heights), Math.max(1, ...heights)];
  const y = (value) => 64 - (58 * (value - low)) / (high - low);
  const shapes = pool.flatMap((u, p) => {
    const x = 104 + (156 * (p + 0.5)) / pool.length;
    const style = state.line >= 5 && p === choice ? "chosen" : "prompt";
    return [
      path(
        [
          [x, y(means[p])],
          [x, y(ucb[p])],
        ],
        "bonus estimate",
      ),
      path(
        [
          [x - 8, y(ucb[p])],
          [x + 8, y(ucb[p])],
        ],
        `curve ${style}`,
      ),
      circle([x, y(means[p])], 3.5, "dot estimate"),
      star([x + 13, y(run.truths[a][p])], 4.5, "dot truth"),
      label([x, 82], PROMPT_NAMES[p], `middle ${style}`),
    ];
  });
  const key = [
    label([0, 18], "━ upper bound", "small chosen"),
    label([0, 38], "● estimate", "small estimate"),
    label([0, 58], "★ true score", "small truth"),
  ];
  const words = `Upper bounds: ${ucb.map((x, p) => `${PROMPT_NAMES[p]} ${figure(x)}`).join(", ")}`;
  return `<svg viewBox="0 0 260 86" role="img" aria-label="${words}">${[...key, ...shapes].join("")}</svg>`;
}

function agentNews(state, run, a) {
  const { choice, score, trigger, asks } = run.together[state.t - 1].plays[a];
  if (state.line < 5) return "";
  if (state.line === 5) return `picks ${PROMPT_NAMES[choice]}`;
  if (state.line < 8) return `${PROMPT_NAMES[choice]} scores ${figure(score)}`;
  if (state.line === 8) return `${figure(trigger)} ${asks ? ">" : "≤"} D`;
  if (state.line < 11) return asks ? "asks for a sync" : "waits";
  return state.line === 11 ? "↓ uploads" : "↑ downloads";
}

function agentCard(state, run, a) {
  const done = roundsPast(state, 6);
  const best = Math.max(...run.truths[a]);
  const hits = (rounds) =>
    rounds.slice(0, done).filter((r) => run.truths[a][r.plays[a].choice] === best);
  return `<figure class="agent">
    <figcaption><b>Agent ${a + 1}</b>
      <span class="${state.line > 8 ? "sync" : ""}">${agentNews(state, run, a)}</span></figcaption>
    ${agentPlane(state, run, a)}${agentBounds(state, run, a)}
    <p>Best picks: <b>${hits(run.together).length}</b> of ${done}, alone ${hits(run.alone).length}</p>
  </figure>`;
}

function serverStrip(state, run) {
  const syncs = run.together.slice(0, roundsPast(state, 11)).filter((round) => round.synced);
  const shared = state.line >= 11 ? state.t : run.together[state.t - 1].shared;
  const unsent = roundsPast(state, 7) - shared;
  return `<p class="server ${state.line >= 10 ? "busy" : ""}"><b>Server</b>
    ${counted(syncs.length, "sync")} so far. It holds the sums of ${counted(shared * state.N, "score")},
    and each agent has ${unsent} unsent.</p>`;
}

function regretChart(state, run, width) {
  const together = run.together.map((round) => round.regret);
  const alone = run.alone.map((round) => round.regret);
  const t = roundsPast(state, 6);
  const top = Math.max(1, Math.ceil(Math.max(together.at(-1), alone.at(-1))));
  const now = (values) => figure(values[t - 1] ?? 0);
  return chart({
    title: `Regret, the score that an agent has missed so far: ${now(together)} together, ${now(alone)} alone`,
    curves: [
      { name: "working alone", style: "other", values: alone },
      { name: "together", style: "estimate", values: together },
    ],
    ticks: [0, top].map((value) => ({ value, words: value })),
    marks: run.together.flatMap((round, i) => (round.synced ? [i + 1] : [])),
    t,
    width,
  });
}

function drawScores(state, run, width) {
  const cards = run.pools.map((_, a) => agentCard(state, run, a));
  return `<div class="agents">${cards.join("")}</div>${serverStrip(state, run)}${regretChart(state, run, width)}`;
}

// What the page needs to know

const SCORES = {
  rounds: SCORE_ROUNDS,
  simulate: simulateScores,
  lines: scoreLines,
  draw: drawScores,
  reach: 1.4, // of the points that can be dragged
  title: "Algorithm 1, which every agent runs",
  code: {
    1: [
      "Start with empty sums W and b",
      "No agent knows anything yet: its ellipse is a circle around 0.",
    ],
    2: [
      "<b>for</b> t = 1, 2, …, T",
      "A new round begins. Each agent will try one of its own prompts.",
    ],
    3: [
      "&emsp;V = λI + W<sub>sync</sub> + W<sub>new</sub>",
      "V adds up the prompts tried. The ellipse narrows along them.",
    ],
    4: [
      "&emsp;θ̂ = V⁻¹(b<sub>sync</sub> + b<sub>new</sub>)",
      "The estimate moves to fit the scores that the agent knows of.",
    ],
    5: [
      "&emsp;p = argmax ⟨θ̂, u(p)⟩ + ν‖u(p)‖<sub>V⁻¹</sub>",
      "Each agent picks the prompt that would score highest under the kindest θ in its ellipse.",
    ],
    6: [
      "&emsp;Try p, and see its score s",
      "The score is ⟨θ*, u⟩ plus noise. The agents never see θ* itself.",
    ],
    7: [
      "&emsp;W<sub>new</sub> += uuᵀ and b<sub>new</sub> += su",
      "Each agent adds this try to the sums that it has not sent yet.",
    ],
    8: [
      "&emsp;<b>if</b> (t − t<sub>last</sub>) log(det V / det V<sub>last</sub>) > D",
      "Has an agent learned enough, and waited long enough, to be worth a sync?",
    ],
    9: ["&emsp;&emsp;Ask for a sync", "At least one agent has, so it asks the server."],
    10: [
      "&emsp;<b>if</b> any agent has asked",
      "One request is enough: the server calls on every agent.",
    ],
    11: [
      "&emsp;&emsp;Upload and clear W<sub>new</sub>, b<sub>new</sub>",
      "Only sums travel. The server adds them up.",
    ],
    12: [
      "&emsp;&emsp;Download W<sub>sync</sub> and b<sub>sync</sub>",
      "All agents now hold the same sums, so in the next round their ellipses are equal.",
    ],
  },
  sliders: {
    N: { name: "Agents N", values: [1, 2, 3, 4, 5, 6], whole: true },
    nu: { name: "Optimism ν", values: zeros(21).map((_, i) => i / 10) },
    lam: { name: "Ridge λ", values: [0.1, 0.2, 0.5, 1, 2, 5, 10] },
    D: { name: "Sync threshold D", values: [-1, 0, 0.5, 1, 2, 5, 10, 20, 50, 100, Infinity] },
    noise: { name: "Noise", values: [0, 0.05, 0.1, 0.2, 0.3, 0.5, 1] },
    seed: { name: "Seed", values: zeros(20).map((_, i) => i), whole: true },
  },
  defaults: {
    ...{ t: 1, line: 1, N: 3, nu: 1, lam: 1, D: 2, noise: 0.2, seed: 0 },
    theta: [[0.5, 0.4]],
    pool1: [
      [-0.6, 0.8],
      [0.2, 1],
      [1, 0.3],
      [0.3, -0.95],
    ],
    pool2: [
      [-1, -0.1],
      [0.95, -0.3],
      [0.6, 0.9],
      [-0.25, 0.95],
    ],
    pool3: [
      [0.6, -0.8],
      [-0.7, -0.7],
      [0, 1],
      [1, 0.25],
    ],
    pool4: [
      [-0.1, -1],
      [1, -0.1],
      [0.5, 0.95],
      [-0.9, 0.45],
    ],
    pool5: [
      [-0.9, -0.45],
      [-0.1, 1],
      [0.8, -0.6],
      [1, 0.35],
    ],
    pool6: [
      [-0.75, 0.65],
      [0.9, -0.45],
      [0.45, 1],
      [-0.45, -0.9],
    ],
  },
};
