// The view is kept in the address, so that Back, reloading and bookmarks work: {prefix, page}, {name, box} or {upload, box}.

import * as api from "./api.js";
import { onBrowsing, showCollection } from "./browse.js";
import { $, complain, counted, latestOnly } from "./elements.js";
import { onRefining, showResults } from "./results.js";

const uploads = new Map();
const run = latestOnly(complain);
let service;
let leftAt = 0; // how far down the collection the user was

function view() {
  try {
    return { ...JSON.parse(decodeURIComponent(location.hash.slice(1))) };
  } catch {
    return {};
  }
}

function go(next, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", `#${encodeURIComponent(JSON.stringify(next))}`);
  show();
}

function show() {
  const { name, upload, box, ...place } = view();
  const file = uploads.get(upload);
  const photo = file ? { name: file.name, file } : name != null && { name };
  complain("");
  $("comparison").close();
  const wasBrowsing = !$("browse").hidden;
  if (wasBrowsing) leftAt = scrollY;
  $("browse").hidden = Boolean(photo);
  $("search").hidden = !photo;
  if (!photo && !wasBrowsing) scrollTo(0, leftAt);
  if (!photo) $("back").href = location.hash || "#";
  run(async (signal) => {
    service = await api.health();
    $("count").textContent = counted(service.photos, "photo");
    if (!$("rerank").length) $("rerank").append(...service.rerank.map((method) => new Option(method)));
    signal.throwIfAborted();
    await (photo ? showResults(photo, box, service.likely, signal) : showCollection(place, signal));
  });
}

function searchWith(file) {
  if (!file) return;
  if (file.size > service?.max_upload_bytes) return complain(`${file.name} is larger than the limit of ${service.max_upload_bytes / 1e6} MB.`);
  const upload = Date.now();
  uploads.set(upload, file);
  go({ upload });
}

$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  searchWith($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
};
addEventListener("paste", (event) => searchWith(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.dataTransfer.types.includes("Files"));
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  if (event.dataTransfer.files.length) searchWith(event.dataTransfer.files[0]);
  else complain("That was not a file. Save the photo or copy it, then drop or paste it here.");
});
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
onBrowsing(go);
onRefining((changes) => go({ ...view(), ...changes }, { replace: true }));
show();
