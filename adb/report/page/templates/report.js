"use strict";
const PAGE = 25;
const byId = (id) => document.getElementById(id);
const pairs = [...document.querySelectorAll(".pair")];
const [search, mark, condition] = ["search", "mark", "condition"].map(byId);
const texts = new Map(pairs.map((pair) => [pair, pair.textContent.toLowerCase()]));
let most = PAGE;

function show() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  let matching = 0;
  for (const pair of pairs) {
    const matches =
      [mark, condition].every(({ id, value }) => !value || pair.dataset[id] === value) &&
      words.every((word) => texts.get(pair).includes(word));
    matching += matches;
    pair.hidden = !matches || matching > most;
  }
  byId("more").hidden = matching <= most;
  byId("count").textContent =
    `Showing ${Math.min(matching, most)} of ${matching} pairs` +
    (matching < pairs.length ? ` that match, out of ${pairs.length}.` : ".");
}

function filter() {
  most = PAGE;
  show();
}

function follow() {
  const target = byId(location.hash.slice(1));
  if (target?.tagName !== "DETAILS") return;
  target.hidden = false;
  target.open = true;
  target.querySelector("summary").focus();
  target.scrollIntoView();
}

byId("filters").hidden = false;
byId("filters").addEventListener("input", filter);
byId("more").addEventListener("click", () => {
  const before = new Set(pairs.filter((pair) => !pair.hidden));
  most += 4 * PAGE;
  show();
  pairs.find((pair) => !pair.hidden && !before.has(pair))?.querySelector("summary").focus();
});
for (const link of document.querySelectorAll("a[data-condition]")) {
  link.addEventListener("click", () => {
    [search.value, mark.value, condition.value] = ["", "", link.dataset.condition];
    filter();
  });
}
addEventListener("hashchange", follow);
// On paper nothing can be opened later. Pairs are printed as the reader left them.
addEventListener("beforeprint", () => {
  for (const each of document.querySelectorAll(".run, #left-out")) each.open = true;
});
show();
follow();
