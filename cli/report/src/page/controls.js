"use strict";
// Adds to a page that is whole without it. It sets only text, never markup.

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Each tbody is one case, with the rows of its drives.
function addSorting(table) {
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator("en", { numeric: true });
  headings.forEach((heading, column) => {
    const key = (body) => {
      const cell = body.rows[0].cells[column];
      return "sort" in cell.dataset ? Number(cell.dataset.sort) : cell.textContent;
    };
    const onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((other) => (other.ariaSort = null));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const order = ([a], [b]) => {
        if (a === "" || b === "") return (a === "") - (b === "");
        return sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b));
      };
      const keyed = [...table.tBodies].map((body) => [key(body), body]);
      table.append(...keyed.sort(order).map(([, body]) => body));
    };
    heading.replaceChildren(make("button", { onclick }, heading.textContent));
  });
}

// A word matches any part of a text, but key=value only as a whole: iodepth=1 is not iodepth=16.
function matcher(word) {
  const literal = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(/.=./.test(word) ? `(?<!\\w)${literal}(?![\\w.])` : literal, "i");
}

// A subject is shown or hidden as a whole. In a history it is a series, with its rows and charts.
function findSubjects() {
  const subjects = new Map();
  for (const part of document.querySelectorAll(".sortable tbody, section[data-subject]")) {
    const key = part.dataset.subject ?? part;
    if (!subjects.has(key)) subjects.set(key, { parts: [], texts: [], isProblem: false });
    const subject = subjects.get(key);
    subject.parts.push(part);
    subject.texts.push(...[...part.querySelectorAll(".text, .word, h3")].map((cell) => cell.textContent));
    subject.isProblem ||= part.querySelector(".bad, .open") !== null;
  }
  for (const { dataset, textContent } of document.querySelectorAll("[data-keywords-of]")) {
    dataset.keywordsOf.split(" ").forEach((key) => subjects.get(key).texts.push(textContent));
  }
  return [...subjects.values()];
}

function addFilter(subjects) {
  const search = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the page" });
  const problems = make("input", { type: "checkbox" });
  const count = make("output");
  const oninput = () => {
    const words = search.value.split(/\s+/).map(matcher);
    const isShown = ({ texts, isProblem }) =>
      (isProblem || !problems.checked) && words.every((word) => texts.some((text) => word.test(text)));
    const shown = new Set(subjects.filter(isShown));
    subjects.forEach((subject) => subject.parts.forEach((part) => (part.hidden = !shown.has(subject))));
    const filter = [search.value.trim(), problems.checked && "only problems"].filter(Boolean).join(", ");
    count.value = filter && `Showing ${shown.size} of ${subjects.length}: ${filter}`;
  };
  const choice = make("label", { hidden: !subjects.some((subject) => subject.isProblem) }, problems, " Only problems");
  let heading = subjects[0].parts[0].closest("body > *");
  while (heading.tagName !== "H2") heading = heading.previousElementSibling;
  heading.before(make("div", { className: "controls", oninput }, search, choice, count));
}

// A browser shows a title only after a pause, and never at a touch.
function addTips() {
  const tip = document.body.appendChild(make("div", { id: "tip", hidden: true }));
  for (const title of document.querySelectorAll("svg title")) {
    title.parentNode.dataset.tip = title.textContent;
    title.remove();
  }
  document.addEventListener("pointerover", ({ target, pageX, pageY }) => {
    tip.hidden = !target.dataset?.tip;
    if (tip.hidden) return;
    tip.textContent = target.dataset.tip;
    tip.style.left = "0";
    const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
    tip.style.left = `${Math.max(0, Math.min(pageX + 10, room))}px`;
    tip.style.top = `${pageY - tip.offsetHeight - 10}px`;
  });
}

for (const table of document.querySelectorAll("table.sortable")) {
  if (table.tBodies.length > 1) addSorting(table);
}
const subjects = findSubjects();
if (subjects.length > 1) addFilter(subjects);
addTips();
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((it) => (it.open = true)));
