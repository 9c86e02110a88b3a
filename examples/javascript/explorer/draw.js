// Shapes that both views use. Each function returns SVG or HTML as text.
"use strict";

const figure = (x, digits = 2) =>
  x
    .toFixed(digits)
    .replace(/^-(?=[0.]*$)/, "")
    .replace("-", "−");
const counted = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const clamp = (x, low, high) => Math.min(high, Math.max(low, x));

/** The rounds in which `line` has run by now. */
const roundsPast = (state, line) => (state.line >= line ? state.t : state.t - 1);

// These take positions in the picture, where y grows downwards.

const circle = ([x, y], r, style) => `<circle cx="${x}" cy="${y}" r="${r}" class="${style}"/>`;
const path = (points, style) => `<polyline points="${points.join(" ")}" class="${style}"/>`;
const label = ([x, y], words, style = "") =>
  `<text x="${x}" y="${y}" class="${style}">${words}</text>`;
const heading = (angle) => [Math.cos(angle), Math.sin(angle)];

function star(centre, size, style) {
  const corner = (k) => add(centre, heading(((k - 2.5) * Math.PI) / 5), k % 2 ? 0.45 * size : size);
  return `<polygon points="${zeros(10)
    .map((_, k) => corner(k))
    .join(" ")}" class="${style}"/>`;
}

function arrow(from, to, style) {
  const [dx, dy] = sub(from, to);
  const back = Math.atan2(dy, dx);
  const barb = (turn) => add(to, heading(back + turn), Math.min(8, norm([dx, dy])));
  return path([from, to, barb(0.45), to, barb(-0.45)], style);
}

/** A square picture, `size` wide, of the points whose coordinates are within ±`reach`. */
class Plane {
  constructor(size, reach) {
    Object.assign(this, { size, reach });
  }
  at([x, y]) {
    return add([this.size / 2, this.size / 2], [x, -y], this.size / (2 * this.reach));
  }
  /** A label beside a point, in the direction `away`, which stays inside the picture. */
  label(point, away, words, style) {
    const half = 4 * words.length;
    const [dx, dy] = norm(away) > 0 ? scale(away, 1 / norm(away)) : [0, -1];
    const [x, y] = add(this.at(point), [dx * (half + 15), 5 - dy * (words.length > 2 ? 30 : 22)]);
    const inside = [clamp(x, half + 2, this.size - half - 2), clamp(y, 14, this.size - 5)];
    return label(inside, words, `middle ${style}`);
  }
  /** The points θ with ‖θ − centre‖_V = radius. Each is the one that lies furthest along some w. */
  ellipse(centre, V, radius, style) {
    const L = cholesky(V);
    const furthest = (w) => add(centre, solve(L, w), radius / inverseNorm(L, w));
    const directions = zeros(121).map((_, k) => heading((k * Math.PI) / 60));
    return path(
      directions.map((w) => this.at(furthest(w))),
      style,
    );
  }
  /** A button over the picture, which moves point `index` of the setting `key`. */
  handle(point, key, index, name) {
    const [left, top] = scale(this.at(point), 100 / this.size);
    return `<button class="handle" style="left: ${left}%; top: ${top}%" data-key="${key}"
      data-index="${index}" aria-label="${name}, at ${point.join(", ")}. Arrow keys move it."></button>`;
  }
  html(description, shapes, handles) {
    const { size, reach } = this;
    return `<div class="plane" data-reach="${reach}">
      <svg viewBox="0 0 ${size} ${size}" role="img" aria-label="${description}">
        ${path([this.at([-reach, 0]), this.at([reach, 0])], "axis")}
        ${path([this.at([0, -reach]), this.at([0, reach])], "axis")}
        <g>${shapes.join("")}</g>
      </svg>${handles.join("")}</div>`;
  }
}

/**
 * Curves against the round: strong up to round t, and faint after it.
 * A curve has a `name`, a `style` and its `values`. `ticks` are the labelled heights, rising.
 */
function chart({ title, curves, ticks, t, width, marks = [] }) {
  const [left, right, top, bottom] = [52, width - 118, 12, 122];
  const rounds = curves[0].values.length;
  const [low, high] = [ticks[0].value, ticks.at(-1).value];
  const x = (round) => left + ((right - left) * round) / rounds;
  const y = (value) => bottom - ((bottom - top) * (clamp(value, low, high) - low)) / (high - low);

  const shapes = ticks.flatMap(({ value, words }) => [
    path(
      [
        [left, y(value)],
        [right, y(value)],
      ],
      "axis",
    ),
    label([left - 6, y(value) + 4], words, "end quiet"),
  ]);
  let free = 0; // the highest place that is left for a name
  for (const { name, style, values } of curves.toSorted(
    (a, b) => b.values.at(-1) - a.values.at(-1),
  )) {
    const points = values.map((value, i) => [x(i + 1), y(value)]);
    const height = Math.max(free, points.at(-1)[1] + 4);
    free = height + 16;
    shapes.push(
      path(points, `curve faint ${style}`),
      path(points.slice(0, t), `curve ${style}`),
      t > 0 ? circle(points[t - 1], 4, `dot ${style}`) : "",
      label([right + 10, height], name, style),
    );
  }
  shapes.push(
    label([left, bottom + 32], "round", "quiet"),
    label([right, bottom + 32], rounds, "end quiet"),
  );
  for (const round of marks) {
    const style = round <= t ? "curve sync" : "curve faint sync";
    shapes.push(
      path(
        [
          [x(round), bottom + 7],
          [x(round), bottom + 16],
        ],
        style,
      ),
    );
  }
  if (marks.length) shapes.push(label([right + 10, bottom + 30], "| is a sync", "sync"));
  return `<figure class="chart"><figcaption>${title}</figcaption>
    <svg viewBox="0 0 ${width} 160" role="img" aria-label="${title}">${shapes.join("")}</svg></figure>`;
}

/** Makes `element` hold `html`, and keeps what it can, so that a point stays focused as it moves. */
function patch(element, html) {
  const wanted = element.cloneNode();
  wanted.innerHTML = html;
  patchNode(element, wanted);
}

function patchNode(node, wanted) {
  if (node.nodeName !== wanted.nodeName || node.nodeType === Node.TEXT_NODE) {
    if (!node.isEqualNode(wanted)) node.replaceWith(wanted);
    return;
  }
  for (const { name } of [...node.attributes]) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) node.setAttribute(name, value);
  const [old, children] = [[...node.childNodes], [...wanted.childNodes]];
  children.forEach((child, i) => (old[i] ? patchNode(old[i], child) : node.append(child)));
  old.slice(children.length).forEach((child) => child.remove());
}
