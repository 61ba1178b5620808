// Drawing a box on the query, by pointer or keyboard. Here a box is [x1, y1, x2, y2] in fractions of the photo.

import { $ } from "./elements.js";

const STEP = 0.05;
const SMALLEST_DRAG = 8; // in screen pixels: less is a click
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
let shown = null;

export function showBox(box) {
  shown = box;
  $("box").hidden = $("whole").hidden = !box;
  if (box) $("box").style.inset = [box[1], 1 - box[2], 1 - box[3], box[0]].map((side) => `${100 * side}%`).join(" ");
}

function moved([x1, y1, x2, y2], [across, down]) {
  const [x, y] = [clamp(across * STEP, -x1, 1 - x2), clamp(down * STEP, -y1, 1 - y2)];
  return [x1 + x, y1 + y, x2 + x, y2 + y];
}

function resized([x1, y1, x2, y2], [across, down]) {
  return [x1, y1, clamp(x2 + across * STEP, x1 + STEP, 1), clamp(y2 + down * STEP, y1 + STEP, 1)];
}

/** Calls `chosen` with each finished box, or with null for the whole photo. */
export function onBox(chosen) {
  const frame = $("query");
  frame.onpointerdown = (start) => {
    if (start.button !== 0) return;
    const [before, { left, top, width, height }] = [shown, frame.getBoundingClientRect()];
    const spanned = (end) => {
      const xs = [start, end].map((at) => clamp((at.clientX - left) / width, 0, 1));
      const ys = [start, end].map((at) => clamp((at.clientY - top) / height, 0, 1));
      const box = [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
      return Math.min((box[2] - box[0]) * width, (box[3] - box[1]) * height) >= SMALLEST_DRAG ? box : before;
    };
    frame.setPointerCapture(start.pointerId);
    frame.onpointermove = (event) => showBox(spanned(event));
    frame.onpointerup = frame.onpointercancel = (event) => {
      frame.onpointermove = frame.onpointerup = frame.onpointercancel = null;
      showBox(event.type === "pointerup" ? spanned(event) : before);
      if (shown !== before) chosen(shown);
    };
  };
  frame.onkeydown = (event) => {
    const arrow = !event.altKey && !event.metaKey && ARROWS[event.key];
    if (arrow) showBox(shown ? (event.shiftKey ? resized : moved)(shown, arrow) : [0.25, 0.25, 0.75, 0.75]);
    else if (event.key === "Enter") chosen(shown);
    else if (event.key === "Escape") chosen(null);
    else return;
    event.preventDefault();
  };
  $("whole").onclick = () => {
    chosen(null);
    frame.focus();
  };
}
