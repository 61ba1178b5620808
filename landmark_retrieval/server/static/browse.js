// The collection, a page at a time.

import * as api from "./api.js";
import { $, card } from "./elements.js";

const PAGE = 60;

export async function showCollection({ prefix = "", page = 1 }, signal) {
  const { total, names } = await api.list({ prefix, offset: (page - 1) * PAGE, limit: PAGE }, signal);
  const pages = Math.max(1, Math.ceil(total / PAGE));
  if (page > pages) return showCollection({ prefix, page: pages }, signal);
  const cards = names.map((name) => card(name, 384));
  cards.forEach((item) => item.querySelectorAll(".result").forEach((line) => line.remove()));
  $("collection").replaceChildren(...cards);
  if (document.activeElement !== $("prefix")) $("prefix").value = prefix;
  Object.assign($("page"), { value: page, max: pages });
  $("pages").textContent = `of ${pages.toLocaleString("en")}`;
  $("previous").disabled = page === 1;
  $("next").disabled = $("more").hidden = page === pages;
  $("empty").hidden = total > 0;
}

export function onBrowsing(go) {
  const turn = (step) => {
    go({ prefix: $("prefix").value, page: Math.max(1, Math.round(Number($("page").value)) + step) });
    scrollTo(0, 0);
  };
  $("previous").onclick = () => turn(-1);
  $("next").onclick = $("more").onclick = () => turn(1);
  $("page").onchange = () => turn(0);
  $("prefix").oninput = () => go({ prefix: $("prefix").value }, { replace: true });
}
