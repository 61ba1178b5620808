// A query and its results.

import * as api from "./api.js";
import { onBox, showBox } from "./box.js";
import { $, card, counted } from "./elements.js";
import { showPair } from "./pair.js";

let current = null;

function resultCard(result, open) {
  const item = card(result.name, 640);
  const percent = `${Math.min(99, Math.floor(100 * result.confidence))}%`;
  item.querySelector("b").textContent = percent;
  item.style.setProperty("--share", percent);
  const matches = result.matches == null ? "" : `, ${counted(result.matches, "point")}`;
  item.querySelector(".facts span").textContent = `cosine ${(result.cosine ?? result.score).toFixed(2)}${matches}`;
  item.querySelector("button").onclick = open;
  return item;
}

async function showQuery(photo, signal) {
  if (current && current.name === photo.name && current.file === photo.file) return;
  if (current?.picture) URL.revokeObjectURL(current.picture.url);
  current = null;
  ["likely", "unlikely"].forEach((id) => $(id).replaceChildren());
  $("query").hidden = $("hint").hidden = $("others").hidden = true;
  $("query-name").textContent = photo.name;
  scrollTo(0, 0);
  $("verdict").focus({ preventScroll: true });
  // A stored photo whose file is gone can still be searched from, by its descriptor.
  const picture = await api.picture(photo, signal).catch((error) => {
    if (photo.file || signal.aborted) throw error;
    $("query-name").textContent += " (photo not available)";
  });
  current = { ...photo, picture };
  if (!picture) return;
  $("query").firstElementChild.src = picture.url;
  $("query").style.setProperty("--aspect", picture.width / picture.height);
  $("query").hidden = $("hint").hidden = false;
}

function showFound(results, likelyFrom, box) {
  const query = current;
  const cards = (isLikely) =>
    results.filter(({ confidence }) => confidence >= likelyFrom === isLikely).map((result) => resultCard(result, () => showPair(query, box, result.name)));
  const [likely, unlikely] = [cards(true), cards(false)];
  $("likely").replaceChildren(...likely);
  $("unlikely").replaceChildren(...unlikely);
  if (!query.picture) $("results").querySelectorAll(".facts button").forEach((button) => button.remove());
  $("others").hidden = !unlikely.length;
  $("others").firstElementChild.textContent = `The ${likely.length ? "next " : ""}nearest photos, with low confidence`;
  $("verdict").classList.toggle("none", !likely.length);
  $("verdict").textContent = likely.length
    ? `${likely.length === Number($("top").value) ? "At least " : ""}${counted(likely.length, "photo")} probably ${likely.length === 1 ? "shows" : "show"} the same place or object.`
    : `Nothing matches. No ${query.file ? "" : "other "}photo in the collection is likely to show this place or object.`;
}

export async function showResults(photo, box, likelyFrom, signal) {
  Object.assign($("verdict"), { hidden: false, textContent: "Searching…" });
  $("results").ariaBusy = true;
  try {
    await showQuery(photo, signal);
    showBox(box && current.picture ? box.map((side, at) => side / sideOf(at)) : null);
    const top = Number($("top").value);
    // A stored photo finds itself, which is not shown.
    const { results } = await api.search(photo, { top: photo.file ? top : top + 1, box, rerank: $("rerank").value }, signal);
    showFound(results.filter(({ name }) => photo.file || name !== photo.name).slice(0, top), likelyFrom, box);
  } catch (error) {
    if (!signal.aborted) {
      ["likely", "unlikely"].forEach((id) => $(id).replaceChildren());
      $("verdict").hidden = $("others").hidden = true;
    }
    throw error;
  } finally {
    if (!signal.aborted) $("results").ariaBusy = false;
  }
}

const sideOf = (at) => (at % 2 ? current.picture.height : current.picture.width);

/** Calls `changed` with what the user has changed of the search. A box is in pixels. */
export function onRefining(changed) {
  onBox((box) => changed({ box: box?.map((side, at) => Math.round(side * sideOf(at))) }));
  $("top").onchange = $("rerank").onchange = () => changed({});
}
