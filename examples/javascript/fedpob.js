// FedPOB, FedPOB-Pref and FedOne as docs/spec.md states them, under the default readings.
// A vector is an array of numbers and a matrix is an array of rows. Neither is changed in place.
"use strict";

// Linear algebra

const zeros = (n) => new Array(n).fill(0);
const zeroMatrix = (rows, columns = rows) => zeros(rows).map(() => zeros(columns));
const dot = (x, y) => x.reduce((total, xi, i) => total + xi * y[i], 0);
const norm = (x) => Math.sqrt(dot(x, x));
const outer = (x) => x.map((xi) => x.map((xj) => xi * xj));
const ridge = (W, lam) => W.map((row, i) => row.with(i, row[i] + lam)); // λI + W
const sigmoid = (z) => 1 / (1 + Math.exp(-z));

// x + cy, cx and sums, for numbers, vectors and matrices alike.
const add = (x, y, c = 1) => (Array.isArray(x) ? x.map((xi, i) => add(xi, y[i], c)) : x + c * y);
const scale = (x, c) => (Array.isArray(x) ? x.map((xi) => scale(xi, c)) : c * x);
const sub = (x, y) => add(x, y, -1);
const sum = (terms) => terms.reduce((total, term) => add(total, term));
const mean = (terms) => scale(sum(terms), 1 / terms.length);

/** The first index whose value is within `slack` of the maximum. */
function argmax(values, slack = 1e-9) {
  const best = values.reduce((a, b) => Math.max(a, b));
  return values.findIndex((value) => value >= best - slack);
}

function softmax(z) {
  const top = z[argmax(z, 0)];
  const weights = z.map((zj) => Math.exp(zj - top));
  return scale(weights, 1 / sum(weights));
}

/** Solves Ly = b for as many entries as the lower triangular L has rows. */
function forward(L, b) {
  const y = new Float64Array(L.length);
  L.forEach((row, i) => {
    let rest = b[i];
    for (let k = 0; k < i; k++) rest -= row[k] * y[k];
    y[i] = rest / row[i];
  });
  return Array.from(y);
}

/** The lower triangular L with LLᵀ = V. The three functions below take it in place of V. */
function cholesky(V) {
  const L = [];
  V.forEach((row, i) => {
    const y = forward(L, row);
    L.push(Float64Array.of(...y, Math.sqrt(row[i] - dot(y, y))));
  });
  return L;
}

const logDet = (L) => 2 * sum(L.map((row, i) => Math.log(row[i]))); // log det V
const inverseNorm = (L, u) => norm(forward(L, u)); // ‖u‖_{V⁻¹}

/** V⁻¹b. */
function solve(L, b) {
  const x = forward(L, b);
  for (let i = x.length - 1; i >= 0; i--) {
    x[i] /= L[i][i];
    for (let k = 0; k < i; k++) x[k] -= L[i][k] * x[i];
  }
  return x;
}

// FedPOB: score feedback. `select` leaves what it computed in `seen`, for the adapter to report.

class Agent {
  constructor(arms, { lam = 1, nu = 0.3, D = 10 } = {}) {
    Object.assign(this, { arms, lam, nu, D, d: arms[0].length });
    this.W_sync = this.W_new = zeroMatrix(this.d); // Alg. 1, line 1
    this.b_sync = this.b_new = zeros(this.d); // Alg. 1, line 1
    this.t_last = 0; // Alg. 1, line 1
    this.V_last = ridge(this.W_sync, lam); // Alg. 1, line 1
  }
  V() {
    return ridge(add(this.W_sync, this.W_new), this.lam); // Alg. 1, line 3
  }
  select() {
    const V = this.V();
    const L = cholesky(V);
    const theta = solve(L, add(this.b_sync, this.b_new)); // Alg. 1, line 4
    const ucb = this.arms.map((u) => dot(theta, u) + this.nu * inverseNorm(L, u)); // Eq. 4
    this.seen = { V, theta, ucb };
    return argmax(ucb); // Alg. 1, line 5
  }
  observe(t, p, score) {
    const V = this.V(); // Line 8 uses the V of line 3, so take it before line 7.
    const u = this.arms[p]; // Alg. 1, line 6
    this.W_new = add(this.W_new, outer(u)); // Alg. 1, line 7
    this.b_new = add(this.b_new, u, score); // Alg. 1, line 7
    const growth = logDet(cholesky(V)) - logDet(cholesky(this.V_last)); // Alg. 1, line 8
    this.trigger_value = (t - this.t_last) * growth; // Alg. 1, line 8
  }
  wantsSync() {
    return this.trigger_value > this.D; // Alg. 1, lines 8-9
  }
  upload() {
    const message = { W_new: this.W_new, b_new: this.b_new }; // Alg. 1, line 11
    this.W_new = zeroMatrix(this.d); // Alg. 1, line 11
    this.b_new = zeros(this.d); // Alg. 1, line 11
    return message;
  }
  download(t, { W_sync, b_sync }) {
    Object.assign(this, { W_sync, b_sync }); // Alg. 1, line 12
    this.V_last = ridge(W_sync, this.lam); // Alg. 1, line 12
    this.t_last = t; // Alg. 1, line 12
  }
}

class Server {
  constructor(d) {
    this.W_sync = zeroMatrix(d);
    this.b_sync = zeros(d);
  }
  aggregate(uploads /* Alg. 2, line 3 */) {
    this.W_sync = add(this.W_sync, sum(uploads.map((m) => m.W_new))); // Alg. 2, line 4
    this.b_sync = add(this.b_sync, sum(uploads.map((m) => m.b_new))); // Alg. 2, line 4
    return { W_sync: this.W_sync, b_sync: this.b_sync }; // Alg. 2, line 5
  }
}

// FedPOB-Pref: preference feedback

class PrefAgent {
  constructor(arms, theta0, { kappa_mu, lam = 1, delta = 0.1 }) {
    Object.assign(this, { arms, kappa_mu, lam, delta, d: theta0.length, duels: [] });
    this.W_sync = this.W_new = zeroMatrix(this.d); // Alg. 3, line 1
    this.g = zeros(this.d); // Alg. 3, line 1
    this.theta = theta0; // Alg. 3, line 1
  }
  beta(t) {
    const { d, lam, delta, kappa_mu } = this;
    return Math.sqrt(2 * Math.log(1 / delta) + d * Math.log1p((t * kappa_mu) / (d * lam))); // B.4
  }
  select(t) {
    const first = argmax(this.arms.map((u) => dot(this.theta, u))); // Alg. 3, line 3
    const L = cholesky(ridge(this.W_sync, this.lam)); // Alg. 3, line 4
    const ucb = this.arms
      .map((u) => sub(u, this.arms[first])) // Alg. 3, line 4
      .map((z) => dot(this.theta, z) + this.beta(t) * inverseNorm(L, z)); // Alg. 3, line 4
    this.seen = { ucb };
    return [first, argmax(ucb)]; // Alg. 3, line 4
  }
  /** The gradient of line 6's objective: ∇L(v) − g + λ(v − θ). */
  gradient(v) {
    const terms = this.duels.map(({ x, won }) => scale(x, sigmoid(dot(v, x)) - won)); // Eq. 5
    return sub(sum([...terms, scale(sub(v, this.theta), this.lam)]), this.g);
  }
  /** The Hessian of line 6's objective. */
  hessian(v) {
    const slope = (z) => sigmoid(z) * sigmoid(-z);
    const terms = this.duels.map(({ x }) => scale(outer(x), slope(dot(v, x))));
    return ridge(sum([...terms, zeroMatrix(this.d)]), this.lam);
  }
  /** Line 6 by Newton's method. Each step is halved until it shortens the gradient. */
  localModel() {
    let v = this.theta;
    for (let i = 0; i < 100; i++) {
      const h = this.gradient(v);
      if (norm(h) < 1e-10) return v;
      let step = solve(cholesky(this.hessian(v)), h);
      while (norm(this.gradient(sub(v, step))) > norm(h)) step = scale(step, 0.5);
      v = sub(v, step);
    }
    throw new Error("Alg. 3, line 6 did not converge");
  }
  observe(t, [first, second], won /* Alg. 3, line 5 */) {
    const x = sub(this.arms[first], this.arms[second]);
    this.theta_a = this.localModel(); // Alg. 3, line 6
    this.g = add(this.g, sub(this.theta_a, this.theta), -this.lam); // Alg. 3, line 7
    this.W_new = outer(x); // Alg. 3, line 8
    this.duels.push({ x, won }); // Eq. 5 stops at t − 1, so this duel counts from round t + 1.
  }
  wantsSync() {
    return true; // Alg. 3, line 9
  }
  upload() {
    return { theta_a: this.theta_a, grad_L: this.g, W_new: this.W_new }; // Alg. 3, line 9
  }
  download(t, { theta, W_sync }) {
    Object.assign(this, { theta, W_sync }); // Alg. 3, line 9
  }
}

class PrefServer {
  constructor(d, { lam = 1 } = {}) {
    this.lam = lam;
    this.W_sync = zeroMatrix(d);
  }
  aggregate(uploads /* Alg. 4, line 1 */) {
    const g = mean(uploads.map((m) => m.grad_L)); // Alg. 4, line 2
    const theta = add(mean(uploads.map((m) => m.theta_a)), g, -1 / this.lam); // Alg. 4, line 2
    this.W_sync = add(this.W_sync, sum(uploads.map((m) => m.W_new))); // Alg. 4, line 3
    return { theta, W_sync: this.W_sync }; // Alg. 4, line 4
  }
}

/** Round t of FedPOB or FedPOB-Pref. `feedback(a, choice)` is agent a's score or outcome. */
function playRound(t, agents, server, feedback) {
  const choices = agents.map((agent) => agent.select(t));
  agents.forEach((agent, a) => agent.observe(t, choices[a], feedback(a, choices[a])));
  const sync = agents.some((agent) => agent.wantsSync()); // Alg. 1, line 10; Alg. 2, lines 1-2
  if (!sync) return { choices, uploaded: [] };
  const message = server.aggregate(agents.map((agent) => agent.upload()));
  agents.forEach((agent) => agent.download(t, message));
  return { choices, uploaded: [...agents.keys()] };
}

// FedOne: learning the prompt itself

class FedOneAgent {
  constructor(length, size, { eta }) {
    this.eta = eta;
    this.alpha = zeroMatrix(length, size); // The softmax law: α holds the logits.
  }
  /** `noise` is I × n × V standard Gumbel draws. */
  select(t, noise) {
    return noise.map((G) => add(this.alpha, G).map((row) => argmax(row, 0))); // Step 2
  }
  observe(t, prompts, losses) {
    const P = this.alpha.map(softmax); // Step 2
    const onehot = (tokens) => P.map((row, i) => zeros(row.length).with(tokens[i], 1));
    const terms = prompts.map((p, r) => scale(sub(onehot(p), P), losses[r] - mean(losses)));
    this.g = scale(sum(terms), 1 / (prompts.length - 1)); // Step 3
    this.alpha = add(this.alpha, this.g, -this.eta); // Step 4
  }
  upload() {
    return { alpha: this.alpha }; // Step 4
  }
  download(t, { alpha }) {
    this.alpha = alpha; // Step 1
  }
}

class FedOneServer {
  aggregate(uploads) {
    return { alpha: mean(uploads.map((m) => m.alpha)) }; // Step 5
  }
}

// A browser has no `module`: there, later scripts see all of this file's names.
if (typeof module !== "undefined") {
  module.exports = { Agent, Server, PrefAgent, PrefServer, FedOneAgent, FedOneServer, playRound };
}
