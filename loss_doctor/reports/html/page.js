// Ties the page together. A plot is made only when it is about to be seen, so a thousand runs open at once.

const plotData = JSON.parse(document.getElementById("data").textContent), plots = new Map();

function plotIn(box) {
  if (!plots.has(box)) plots.set(box, new Plot(box, plotData[box.dataset.plot]));
  return plots.get(box);
}

function makePlotsOf(parent) {
  for (const box of parent.querySelectorAll(".plots")) if (!box.closest("details:not([open])")) plotIn(box);
}

function openLinkedRun(hash) {
  const run = document.getElementById(hash.slice(1));
  if (!run?.matches("details")) return;
  run.open = true;
  makePlotsOf(run);
  run.scrollIntoView();
}

function sortBy(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1, body = header.closest("table").tBodies[0], column = header.cellIndex;
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const rank = cell => Number.isNaN(Number(cell.dataset.sort)) ? Number.MAX_VALUE : Number(cell.dataset.sort);
  const order = (a, b) => "sort" in a.dataset ? rank(a) - rank(b) : a.textContent.localeCompare(b.textContent, "en", {numeric: true});
  body.append(...[...body.rows].sort((a, b) => sign * order(a.cells[column], b.cells[column])));
}

addEventListener("toggle", event => makePlotsOf(event.target), true);
addEventListener("hashchange", () => openLinkedRun(location.hash));
addEventListener("click", ({target}) => {
  const finding = target.closest("[data-mark]"), link = target.closest("td a"), header = target.closest("th:has(button)");
  if (finding) plotIn(finding.closest(".run").querySelector(".plots")).show(Number(finding.dataset.mark));
  if (link) openLinkedRun(link.hash);
  if (header) sortBy(header);
});
makePlotsOf(document);
openLinkedRun(location.hash);
