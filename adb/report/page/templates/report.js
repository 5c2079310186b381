"use strict";
// Every entry of the browser's history has its own filters, and the controls and lists are always
// drawn from those. That keeps links, Back and the page in agreement.
const PAGE = 25;
const DOUBTS = ["doubt", "unscored", "contaminated", "both"];
const FAILURES = ["leak", "partial", "trace", "lost"];
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const wordsOf = (text) => text.toLowerCase().split(/[\s,]+/).filter(Boolean);
const stem = (id) => id.replace(/\d+$/, "");
const controls = all(".filters [name]");
const pairs = all(".pair").map((element) => ({
  element,
  ...element.dataset,
  id: element.dataset.id.toLowerCase(),
  layers: new URLSearchParams(element.dataset.layers),
  text: `${element.dataset.settings} ${element.textContent}`.toLowerCase(),
  badge: element.querySelector(".badge"),
  looks: element.querySelector(".badge").className,
}));
const outcomes = new Map(all("[name=mark] option").map((option) => [option.value, { option, words: option.text }]));
const ids = new Set(pairs.map((pair) => pair.id));
const stems = new Set([...ids].map(stem));
const lines = all(".conditions tbody tr");
const headings = all(".conditions thead th");
let filters = {};
let most = PAGE;
let isTyping = false;

function hasWord(pair, word) {
  // One id may be the end of another, as iid-0003 is of panel-iid-0003.
  if (ids.has(word)) return pair.id === word;
  const isId = stem(word) && stem(word) !== word && stems.has(stem(word));
  return isId ? pair.id.startsWith(word) : pair.text.includes(word);
}

// With no layer chosen, a pair is found by any of its failures, and not only by its worst.
function markOf(pair, wanted) {
  if (filters.layer) return pair.layers.get(filters.layer);
  return FAILURES.includes(wanted) && [...pair.layers.values()].includes(wanted) ? wanted : pair.mark;
}

function isAmong(pair) {
  const { q = "", condition } = filters;
  return (!condition || pair.condition === condition) && wordsOf(q).every((word) => hasWord(pair, word));
}

function hasMark(pair, mark) {
  const own = markOf(pair, mark);
  return Boolean(own) && (!mark || own === mark || (mark === "doubt" && DOUBTS.includes(own)));
}

const matches = (pair) => isAmong(pair) && hasMark(pair, filters.mark);

function showBadge(pair) {
  const mark = markOf(pair, filters.mark);
  pair.badge.textContent = outcomes.get(mark).words;
  // One layer's miss is no pass, so it is not green.
  pair.badge.className = mark === pair.mark ? pair.looks : `badge ${mark === "none" ? "aside" : mark}`;
}

function linked() {
  return pairs.find((pair) => `#${pair.element.id}` === location.hash);
}

function whatIsLeftOut(matching) {
  const lost = location.hash.startsWith("#pair-") && !linked();
  const how = " “adb show” gives any pair from the database.";
  if (lost) return ` The linked pair is not in this file.${how}`;
  if (!byId("left-out")) return "";
  const own = byId(`left-out-${filters.condition}`);
  if (own) return ` Of this condition's pairs, ${own.textContent}${how}`;
  return filters.condition || (matching && !filters.q)
    ? ""
    : ` This file leaves some pairs out, and others that match may be among them.${how}`;
}

function showPairs() {
  const wanted = linked();
  let [matching, shown] = [0, 0];
  const among = new Set(pairs.filter(isAmong));
  for (const [mark, { option, words }] of outcomes) {
    option.text = `${words} (${[...among].filter((pair) => hasMark(pair, mark)).length})`;
  }
  for (const pair of pairs) {
    const isMatch = among.has(pair) && hasMark(pair, filters.mark);
    matching += isMatch;
    pair.element.hidden = !isMatch || (matching > most && pair !== wanted);
    shown += !pair.element.hidden;
    if (!pair.element.hidden) showBadge(pair);
  }
  byId("more").hidden = shown === matching;
  const outOf = matching < pairs.length ? ` that match, out of ${pairs.length}.` : ".";
  byId("count").textContent =
    (matching ? `Showing ${shown} of ${matching} pairs${outOf}` : "No pair in this file matches.") +
    whatIsLeftOut(matching);
  // A narrow list cuts a long name off, so the choice is also given in full.
  const name = filters.condition && document.querySelector("[name=condition]").selectedOptions[0];
  const finding = byId(`finding-${filters.condition}-${filters.layer}`);
  byId("chosen").textContent = [name?.text, finding?.textContent].filter(Boolean).join(" — ");
}

function showLines() {
  const { find = "", verdict, measure, sort } = filters;
  const column = Math.abs(sort) - 1;
  const order = [...lines];
  if (headings[column]) {
    const compare = (one, other) => {
      const [a, b] = [one, other].map((line) => line.cells[column]);
      if (a.dataset.value === undefined) {
        return Math.sign(sort) * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      }
      // A line with no figure comes last either way.
      if (!a.dataset.value || !b.dataset.value) return !a.dataset.value - !b.dataset.value;
      return Math.sign(sort) * (a.dataset.value - b.dataset.value);
    };
    order.sort(compare);
  }
  headings.forEach((heading, number) => {
    heading.ariaSort = number === column ? (sort > 0 ? "ascending" : "descending") : null;
  });
  const words = wordsOf(find);
  for (const line of lines) {
    const own = wordsOf(`${line.dataset.settings} ${line.cells[0].textContent}`);
    line.hidden = !(
      (measure ? line.dataset.measure === measure : "main" in line.dataset) &&
      (!verdict || line.dataset.verdict === verdict) &&
      words.every((word) => own.some((each) => each.startsWith(word)))
    );
  }
  const body = lines[0].parentNode;
  if (order.some((line, number) => body.rows[number] !== line)) body.append(...order);
  const [shown, total] = [(line) => !line.hidden, (line) => "main" in line.dataset].map(
    (test) => lines.filter(test).length,
  );
  for (const total of all(".totals [data-verdict]")) {
    const own = lines.filter((line) => !line.hidden && line.dataset.verdict === total.dataset.verdict);
    total.querySelector("output").value = own.length;
  }
  byId("lines").textContent = `Showing ${shown} of ${total} conditions.`;
}

function addressOf(id) {
  return `#${id}?${new URLSearchParams(Object.entries(filters).filter(([, v]) => v))}`.replace(/\?$/, "");
}

function show() {
  for (const control of controls) {
    const value = filters[control.name] ?? "";
    if (control.value !== value) control.value = value;
    // A link from another report may name a choice that this one lacks.
    if (control.selectedIndex < 0) control.value = filters[control.name] = "";
  }
  for (const link of all("nav a")) link.href = addressOf(link.hash.slice(1).split("?")[0]);
  if (byId("evidence")) showPairs();
  if (lines.length) showLines();
}

function change(section, changes, typed = false) {
  filters = Object.fromEntries(Object.entries({ ...filters, ...changes }).filter(([, v]) => v));
  most = PAGE;
  // A word is one step back, and not one for each letter.
  history[typed && isTyping ? "replaceState" : "pushState"]({ filters, most }, "", addressOf(section));
  isTyping = typed;
  show();
}

function follow() {
  const [id, query] = location.hash.slice(1).split("?");
  const isNew = !history.state;
  if (!isNew) ({ filters, most } = history.state);
  else if (query) [filters, most] = [Object.fromEntries(new URLSearchParams(query)), PAGE];
  if (linked() && !matches(linked())) filters = { ...filters, q: "", mark: "", layer: "", condition: "" };
  history.replaceState({ filters, most }, "");
  isTyping = false;
  show();
  const target = byId(id) ?? (id.startsWith("pair-") ? byId("evidence") : null);
  const details = target?.closest("details");
  if (details) details.open = true;
  // On the way back, the browser knows where the reader was.
  if (target && isNew) {
    const focused = target.tagName === "DETAILS" ? target.firstElementChild : target;
    if (focused === target) target.tabIndex = -1;
    focused.focus({ preventScroll: true });
    target.scrollIntoView();
  }
}

for (const form of all(".filters")) {
  form.hidden = false;
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) =>
    change(form.closest("section").id, { [target.name]: target.value }, target.type === "search"),
  );
}
headings.forEach((heading, column) => {
  const button = Object.assign(document.createElement("button"), { type: "button" });
  button.append(...heading.childNodes);
  heading.append(button);
  // Figures start with the largest, and names with A.
  const first = (column + 1) * ("value" in lines[0].cells[column].dataset ? -1 : 1);
  button.addEventListener("click", () =>
    change("conditions", { sort: String(Number(filters.sort) === first ? -first : first) }),
  );
});
for (const link of all("a[data-filters]")) link.href = `#evidence?${link.dataset.filters}`;
// The browser scrolls to no address that has filters, and says nothing if it is already there.
addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (link && link.hash === location.hash) {
    history.replaceState(null, "");
    follow();
  }
});
byId("more")?.addEventListener("click", () => {
  const before = pairs.filter((pair) => pair.element.hidden);
  most += 4 * PAGE;
  history.replaceState({ filters, most }, "");
  show();
  before.find((pair) => !pair.element.hidden)?.element.firstElementChild.focus();
});
addEventListener("popstate", follow);
// On paper nothing can be opened later. Pairs are printed as the reader left them.
addEventListener("beforeprint", () => {
  for (const each of all(".printed, .pair[open] details")) each.open = true;
});
follow();
