"use strict";
// Text from a log reaches the page only through textContent and fillText.
const runs = JSON.parse(document.getElementById("data").textContent);
const LEFT = 64, RIGHT = 12, TOP = 10, BOTTOM = 6, AXIS = 34;
const MOST_MUTED_NAMED = 5, REACH = 20; // pixels from the pointer within which a line is picked
const style = getComputedStyle(document.documentElement), colour = name => style.getPropertyValue("--" + name);

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function label(value) {
  if (value === null) return "NaN";
  const size = Math.abs(value);
  if (size && (size >= 1e7 || size < 1e-3)) return Number(value.toPrecision(3)).toExponential().replace("+", "");
  return value.toLocaleString("en", size >= 1000 ? {maximumFractionDigits: 0} : {maximumSignificantDigits: 4});
}

function evenTicks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  const first = Math.ceil(low / stride);
  return Array.from({length: count + 1}, (_, n) => (first + n) * stride).filter(tick => tick <= high);
}

// A log scale has no place for zero or less, so such values sit on its floor.
function verticalScale(panel, [from, to], count) {
  let low = Infinity, high = -Infinity;
  for (const line of panel.lines) line.x.forEach((x, n) => {
    if ((line.x[n + 1] ?? x) < from || (line.x[n - 1] ?? x) > to) return;
    for (const value of [line.high[n], (line.low ?? line.high)[n]]) {
      if (value !== null && (value > 0 || !panel.log)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  });
  if (low > high) [low, high] = [1, 10];
  const warp = panel.log ? value => Math.log10(Math.max(value, low)) : value => value;
  const padding = (warp(high) - warp(low)) / 25 || Math.abs(warp(low)) / 10 || 1;
  const bottom = warp(low) - padding, top = warp(high) + padding;
  const decades = panel.log && top - bottom > 2;
  const ticks = decades ? evenTicks(bottom, top, count).filter(Number.isInteger).map(power => 10 ** power)
    : panel.log ? evenTicks(low, high, count) : evenTicks(bottom, top, count);
  return {ticks, share: value => (warp(value) - bottom) / (top - bottom)};
}

function nearest(xs, x) {
  let best = 0;
  xs.forEach((candidate, n) => { if (Math.abs(candidate - x) < Math.abs(xs[best] - x)) best = n; });
  return best;
}

const covers = (line, x) => line.x[0] <= x && x <= line.x.at(-1);

class Plots {
  constructor(box, run) {
    this.run = run;
    this.whole = run.span[0] < run.span[1] ? run.span : [run.span[0] - 1, run.span[1] + 1];
    this.view = this.whole;
    this.hover = this.dragFrom = this.lit = null;
    const tools = element(box, "div", {className: "tools"});
    const toggle = element(tools, "label");
    const log = element(toggle, "input", {type: "checkbox", checked: run.panels.find(panel => !panel.linear)?.log});
    toggle.append(" log scale");
    toggle.hidden = run.panels.every(panel => panel.linear);
    log.onchange = () => { run.panels.forEach(panel => panel.log = log.checked && !panel.linear); this.draw(); };
    element(tools, "button", {textContent: "Reset zoom", onclick: () => this.zoom(this.whole)});
    element(tools, "span", {textContent: "Drag across a plot to zoom."});
    this.position = element(tools, "b", {className: "position"});
    run.panels.forEach((panel, n) => {
      const legend = element(box, "div", {className: "legend"});
      const muted = panel.lines.filter(line => line.kind === "muted");
      panel.crowded = muted.length > MOST_MUTED_NAMED;
      panel.underneathFirst = [...muted, ...panel.lines.filter(line => line.kind !== "muted").sort((a, b) => b.key - a.key || 0)];
      for (const line of panel.lines.filter(line => !panel.crowded || line.kind !== "muted")) {
        line.legend = element(legend, "span");
        line.legend.style.setProperty("--colour", `var(--${line.kind})`);
      }
      panel.footer = n === run.panels.length - 1 ? AXIS : BOTTOM;
      panel.canvas = element(box, "canvas", {role: "img", ariaLabel: "Plot of " + panel.lines[0].name});
      panel.canvas.style.height = (!n ? 270 : muted.length ? 200 : 100) + panel.footer + "px";
      this.listen(panel);
    });
    this.rows = run.panels[0].lines[0].key ? document.querySelectorAll("[data-line]") : [];
    for (const row of this.rows) {
      row.onpointerenter = () => this.light(row.dataset.line);
      row.onpointerleave = () => this.light(null);
    }
    new ResizeObserver(() => this.draw()).observe(box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  listen(panel) {
    const {canvas} = panel;
    const at = event => {
      const share = Math.min(1, Math.max(0, (event.offsetX - LEFT) / (canvas.clientWidth - LEFT - RIGHT)));
      return this.view[0] + share * (this.view[1] - this.view[0]);
    };
    canvas.onpointerdown = event => { this.dragFrom = at(event); canvas.setPointerCapture(event.pointerId); };
    canvas.onpointermove = event => { this.hover = at(event); this.light(this.keyAt(panel, event.offsetY)); };
    canvas.onpointerleave = () => { this.hover = null; this.light(null); };
    canvas.ondblclick = () => this.zoom(this.whole);
    canvas.onpointerup = event => {
      const ends = [this.dragFrom ?? at(event), at(event)].sort((a, b) => a - b);
      this.dragFrom = null;
      this.zoom(ends[1] - ends[0] > (this.view[1] - this.view[0]) / 100 ? ends : this.view);
    };
  }

  keyAt(panel, y) {
    let key = null, closest = REACH;
    for (const line of panel.lines.filter(line => line.key && covers(line, this.hover))) {
      const value = line.high[nearest(line.x, this.hover)], distance = Math.abs(panel.py(value) - y);
      if (value !== null && distance < closest) [key, closest] = [line.key, distance];
    }
    return key;
  }

  light(key) {
    if (key !== this.lit) for (const row of this.rows) {
      // A table that scrolls by itself brings the row of the curve under the pointer to its top. The page stays put.
      const box = row.classList.toggle("lit", row.dataset.line === key) && this.hover !== null && row.closest(".ranking");
      if (box) box.scrollTop = row.offsetTop - 2 * row.offsetHeight;
    }
    this.lit = key;
    this.draw();
  }

  zoom(view) {
    this.view = view;
    this.draw();
  }

  draw() {
    const {lines} = this.run.panels[0], lit = lines.find(line => line.key === this.lit);
    const main = lit ?? lines.find(line => covers(line, this.hover)) ?? lines[0], n = nearest(main.x, this.hover);
    const place = this.hover === null ? "" : `${this.run.axis} ${main.x[n].toLocaleString("en")}`;
    this.position.textContent = lit && place ? `${lit.name}: ${label(lit.high[n])} at ${place}` : lit?.name ?? place;
    for (const panel of this.run.panels) if (panel.canvas.clientWidth) this.drawPanel(panel);
  }

  drawPanel(panel) {
    const {canvas} = panel, pen = canvas.getContext("2d"), [from, to] = this.view;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    canvas.dataset.view = this.view.join();
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    const width = canvas.clientWidth - LEFT - RIGHT, height = canvas.clientHeight - TOP - panel.footer;
    const scale = verticalScale(panel, this.view, height > 150 ? 6 : 3);
    const px = x => LEFT + (x - from) / (to - from) * width, py = value => TOP + (1 - scale.share(value)) * height;
    panel.py = py;
    canvas.dataset.lit = this.lit ?? "";
    const fill = (name, alpha, ...box) => {
      Object.assign(pen, {fillStyle: colour(name), globalAlpha: alpha}).fillRect(...box);
      pen.globalAlpha = 1;
    };
    const write = (text, x, y, textAlign, name = "quiet") => Object.assign(pen, {fillStyle: colour(name), textAlign}).fillText(text, x, y);

    for (const tick of scale.ticks) {
      fill("rule", 1, LEFT, py(tick), width, 1);
      write(label(tick), LEFT - 8, py(tick) + 4, "right");
    }
    if (panel.footer === AXIS) {
      for (const tick of evenTicks(from, to, Math.ceil(width / 110))) write(label(tick), px(tick), TOP + height + 16, px(tick) > width + LEFT - 20 ? "right" : "center");
      write(this.run.axis, LEFT + width / 2, TOP + height + 31, "center");
    }
    pen.beginPath();
    pen.rect(LEFT - 2, 0, width + 4, TOP + height);
    pen.clip();
    let labelledUpTo = 0;
    for (const band of this.run.bands) {
      const left = px(band.from), flip = left > LEFT + 90;
      fill(band.severity, 0.1, left, TOP, px(band.to) - left, height);
      fill(band.severity, 0.9, left - 0.5, TOP, 1, height);
      if (panel === this.run.panels[0] && Math.abs(left - labelledUpTo) > 70) {
        write(band.rule, left + (flip ? -5 : 5), TOP + 22, flip ? "right" : "left", band.severity);
        labelledUpTo = left;
      }
    }
    const lit = panel.lines.find(line => line.key === this.lit);
    for (const line of panel.underneathFirst) {
      pen.globalAlpha = lit ? 0.25 : panel.crowded && line.kind === "muted" ? 0.45 : 1;
      this.drawLine(pen, line, px, py, line.kind, line.kind === "trend" ? 1.8 : 1.2);
      for (const n of line.broken) fill("error", 1, px(line.x[n]) - 2, TOP - 3, 4, 8);
      if (!line.legend) continue;
      const n = this.hover === null || (line.key && !covers(line, this.hover)) ? null : nearest(line.x, this.hover);
      const range = n === null ? "" : line.low && line.low[n] !== line.high[n] ? `${label(line.low[n])} to ${label(line.high[n])}` : label(line.high[n]);
      line.legend.textContent = line.name + (range && ": " + range) + (line.broken.length ? " (red marks: NaN)" : "");
    }
    pen.globalAlpha = 1;
    if (lit) this.drawLine(pen, lit, px, py, lit.kind === "muted" ? "ink" : lit.kind, 2.5);
    if (this.hover !== null) fill("quiet", 0.8, px(this.hover), TOP, 1, height);
    if (this.hover !== null && this.dragFrom !== null) fill("info", 0.15, px(this.dragFrom), TOP, px(this.hover) - px(this.dragFrom), height);
  }

  drawLine(pen, line, px, py, name, lineWidth) {
    Object.assign(pen, {strokeStyle: colour(name), fillStyle: colour(name), lineWidth, lineJoin: "round"});
    pen.beginPath();
    line.x.forEach((x, n) => {
      if (line.high[n] === null) return;
      const joined = (line.high[n - 1] ?? null) !== null;
      pen[joined ? "lineTo" : "moveTo"](px(x), py(line.high[n]));
      if (line.low) pen.lineTo(px(x), py(line.low[n]));
      if (!joined || (line.x.length <= 40 && name !== "muted")) pen.fillRect(px(x) - 2, py(line.high[n]) - 2, 4, 4);
    });
    pen.stroke();
  }
}

for (const box of document.querySelectorAll(".plots")) if (runs[box.dataset.run]) new Plots(box, runs[box.dataset.run]);

for (const link of document.querySelectorAll("td a")) link.onclick = () => { document.querySelector(link.hash).open = true; };

for (const table of document.querySelectorAll("table:has(th button)")) table.querySelectorAll("th").forEach((header, column, headers) => header.onclick = () => {
  const sign = header.ariaSort === "ascending" ? -1 : 1, body = table.tBodies[0];
  headers.forEach(other => other.ariaSort = null);
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const rank = cell => Number.isNaN(Number(cell.dataset.sort)) ? Number.MAX_VALUE : Number(cell.dataset.sort);
  const order = (a, b) => "sort" in a.dataset ? rank(a) - rank(b) : a.textContent.localeCompare(b.textContent, "en", {numeric: true});
  body.append(...[...body.rows].sort((a, b) => sign * order(a.cells[column], b.cells[column])));
});
