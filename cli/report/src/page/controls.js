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

function addFilter(table) {
  const bodies = [...table.tBodies];
  const isProblem = (body) => body.querySelector(".bad, .open");
  const search = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" });
  const problems = make("input", { type: "checkbox" });
  const count = make("output");
  const oninput = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const body of bodies) {
      const text = [...body.querySelectorAll(".text, .word")].map((cell) => cell.textContent).join(" ").toLowerCase();
      body.hidden = !words.every((word) => text.includes(word)) || (problems.checked && !isProblem(body));
      const charts = document.getElementById(body.dataset.charts);
      if (charts) charts.hidden = body.hidden;
    }
    const shown = bodies.filter((body) => !body.hidden).length;
    count.value = shown < bodies.length ? `Showing ${shown} of ${bodies.length}` : "";
  };
  const choice = make("label", { hidden: !bodies.some(isProblem) }, problems, " Only problems");
  table.parentNode.before(make("div", { className: "controls", oninput }, search, choice, count));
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
  if (table.tBodies.length > 3) addFilter(table);
}
addTips();
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((it) => (it.open = true)));
