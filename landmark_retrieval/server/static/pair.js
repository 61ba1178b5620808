// A query and a result side by side, with their verified local matches.

import * as api from "./api.js";
import { $, latestOnly } from "./elements.js";

const MOST_LINES = 30;
const run = latestOnly((message) => ($("finding").textContent = message));
const percent = (share) => `${100 * share}%`;

function shape(kind, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", kind);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

function frame({ url, width, height }, alt, points, box, colours) {
  const element = Object.assign(document.createElement("div"), { className: "frame" });
  const marks = points.map(([x, y], at) => shape("circle", { cx: percent(x / width), cy: percent(y / height), fill: colours[at] }));
  if (box) {
    const [x1, y1, x2, y2] = box.map((side, at) => side / (at % 2 ? height : width));
    marks.push(shape("rect", { x: percent(x1), y: percent(y1), width: percent(x2 - x1), height: percent(y2 - y1) }));
  }
  element.style.setProperty("--aspect", width / height);
  element.append(Object.assign(new Image(), { src: url, alt }), shape("svg", {}, ...marks));
  return element;
}

function draw(left, right, queryBox, { query_points: from, points: to, box }) {
  const xs = from.map(([x]) => x);
  const [low, high] = [Math.min(...xs), Math.max(...xs)];
  const colours = xs.map((x) => `hsl(${(280 * (x - low)) / (high - low || 1)} 95% 55%)`);
  const aspect = left.width / left.height + right.width / right.height;
  const [leftShare, rightShare] = [left, right].map(({ width, height }) => (0.98 * width) / height / aspect);
  const lines = from.flatMap(([x, y], at) => {
    if (at % Math.ceil(from.length / MOST_LINES)) return [];
    const start = { x1: percent((leftShare * x) / left.width), y1: percent(y / left.height) };
    const end = { x2: percent(1 - rightShare * (1 - to[at][0] / right.width)), y2: percent(to[at][1] / right.height) };
    return shape("line", { ...start, ...end, stroke: colours[at] });
  });
  $("pair").style.setProperty("--aspect", aspect);
  $("pair").replaceChildren(frame(left, "The query", from, queryBox, colours), frame(right, "The result", to, box, colours), shape("svg", {}, ...lines));
}

export function showPair(query, box, name) {
  $("finding").textContent = "Comparing…";
  $("pair-name").textContent = name;
  $("pair").replaceChildren();
  $("comparison").showModal();
  run(async (signal) => {
    const other = await api.picture({ name }, signal);
    signal.addEventListener("abort", () => URL.revokeObjectURL(other.url));
    draw(query.picture, other, box, { query_points: [], points: [] });
    const found = await api.match(query, { other: name, box }, signal);
    draw(query.picture, other, box, found);
    $("finding").textContent = found.points.length
      ? `${found.points.length} points match in both looks and layout. Each has the same colour in both photos.`
      : "No points could be matched. The photos show different things, or one thing from very different sides.";
  });
}

$("comparison").onclick = ({ target, offsetX, offsetY }) => {
  const outside = offsetX < 0 || offsetY < 0 || offsetX > target.offsetWidth || offsetY > target.offsetHeight;
  if (target === $("comparison") && outside) target.close();
};
