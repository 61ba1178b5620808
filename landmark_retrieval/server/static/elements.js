// What the page's views share. Names reach the document only as text.

import { address } from "./api.js";

export const $ = (id) => document.getElementById(id);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function complain(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
  if (message) $("error").scrollIntoView({ block: "nearest" });
}

/** A runner of tasks that aborts each when the next begins, so that a slow answer never replaces a newer one. */
export function latestOnly(onError) {
  let controller;
  return async (task) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    try {
      await task(signal);
    } catch (error) {
      if (!signal.aborted) onError(error.message);
    }
  };
}

/** A stored photo, as a link that searches from it. */
export function card(name, size) {
  const item = $("card").content.firstElementChild.cloneNode(true);
  const [link, image] = [item.querySelector("a"), item.querySelector("img")];
  link.href = `#${encodeURIComponent(JSON.stringify({ name }))}`;
  link.ariaLabel = `Search from ${name}`;
  image.src = address("thumbnail", { name, size });
  image.onerror = () => image.replaceWith(Object.assign(document.createElement("span"), { className: "lost", textContent: "Photo not available" }));
  item.title = item.querySelector("bdi").textContent = name;
  return item;
}
