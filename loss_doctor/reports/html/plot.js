// Panels on one x axis, and what the pointer, a finger and the keyboard do to them.

const KEYS = "Arrow keys read it, plus and minus zoom, and Escape resets.";
const REACH = 20; // pixels from the pointer within which a line is lit
const LEAST_DRAG = 8; // pixels; less is a click or a tap
const READINGS_AROUND_A_FINDING = 40, PALETTE = 8;

class Plot {
  constructor(box, data) {
    Object.assign(this, data, {box, cursor: null, dragFrom: null, lit: null, chosen: null, picked: new Map()});
    this.marks = data.marks.map(([start, end, severity, label, key]) => ({start, end, severity, label, key}));
    this.view = this.whole = data.span[0] < data.span[1] ? data.span : [data.span[0] - 1, data.span[1] + 1];
    box.replaceChildren();
    const tools = element(box, "div", {className: "tools"});
    this.panels = data.panels.map((panel, n) => new Panel(this, panel, box, n === 0, n === data.panels.length - 1));
    // Where the arrow keys stop.
    this.stops = [...new Set(this.panels[0].lines.flatMap(line => line.x))].sort((a, b) => a - b);
    this.leastStride = this.stops.every(Number.isInteger) ? 1 : 0;
    this.addTools(tools);
    this.panels.forEach(panel => this.listen(panel));
    this.rows = this.hasRows ? document.querySelectorAll("[data-line]") : [];
    this.rows.forEach(row => this.listenToRow(row));
    const thinned = this.panels[0].lines.find(line => line.readings);
    const note = "Of a long curve, each stretch's lowest and highest reading are drawn, and all that lie near a finding.";
    if (thinned) element(box, "p", {className: "quiet", textContent: note});
    new ResizeObserver(() => this.draw()).observe(box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    this.draw();
  }

  addTools(tools) {
    const button = (textContent, ariaLabel, onclick) => element(tools, "button", {textContent, ariaLabel, onclick});
    button("+", "Zoom in", () => this.zoomBy(0.5));
    button("\u2212", "Zoom out", () => this.zoomBy(2));
    button("\u2190", "Earlier", () => this.pan(-0.5));
    button("\u2192", "Later", () => this.pan(0.5));
    button("Reset zoom", null, () => this.zoom(this.whole));
    const choosable = this.panels.filter(panel => panel.mayBeLog);
    if (choosable.length) {
      const label = element(tools, "label"), box = element(label, "input", {type: "checkbox", checked: choosable[0].log});
      label.append(" log scale");
      box.onchange = () => { choosable.forEach(panel => panel.log = box.checked); this.draw(); };
    }
    element(tools, "span", {textContent: `Drag across a plot to zoom.${this.hasRows ? " Tick a run to keep it highlighted." : ""}`});
  }

  listen(panel) {
    const {canvas} = panel;
    let pressedAt = null;
    const point = event => {
      this.cursor = panel.xAt(event.offsetX);
      this.light(this.hasRows ? this.lineAt(panel, event.offsetY) : null, true);
    };
    canvas.onpointerdown = event => {
      [pressedAt, this.dragFrom] = [event.offsetX, panel.xAt(event.offsetX)];
      canvas.setPointerCapture(event.pointerId);
      point(event);
    };
    canvas.onpointermove = point;
    canvas.onpointerup = event => {
      const ends = [this.dragFrom, panel.xAt(event.offsetX)], isDrag = Math.abs(event.offsetX - pressedAt) >= LEAST_DRAG;
      this.dragFrom = null;
      if (ends[0] !== null && isDrag) this.zoom(ends.sort((a, b) => a - b));
      else this.draw();
    };
    canvas.onpointercancel = () => { this.dragFrom = null; this.draw(); };
    // A finger leaves as it lifts, and what it asked for must stay.
    canvas.onpointerleave = event => { if (event.pointerType !== "touch") { this.cursor = null; this.light(null); } };
    canvas.ondblclick = () => this.zoom(this.whole);
    canvas.onkeydown = event => this.press(event);
  }

  listenToRow(row) {
    const key = Number(row.dataset.line), box = row.querySelector("input");
    row.onpointerenter = () => this.light(key);
    row.onpointerleave = () => this.light(null);
    box.checked = false; // a browser restores it on reload
    box.onchange = () => {
      const taken = [...this.picked.values()], looks = Array.from({length: PALETTE}, (_, n) => `line-${n}`);
      if (box.checked) this.picked.set(key, looks.find(look => !taken.includes(look)) ?? looks[taken.length % PALETTE]);
      else this.picked.delete(key);
      row.classList.toggle("picked", box.checked);
      row.style.setProperty("--colour", `var(--${this.picked.get(key) ?? "info"})`);
      this.panels[0].writeLegend();
      this.draw();
    };
  }

  press(event) {
    const stride = event.shiftKey ? 10 : 1;
    const action = {
      ArrowLeft: () => this.moveCursor(-stride), ArrowRight: () => this.moveCursor(stride),
      Home: () => this.moveCursor(-Infinity), End: () => this.moveCursor(Infinity),
      "+": () => this.zoomBy(0.5), "=": () => this.zoomBy(0.5), "-": () => this.zoomBy(2),
      Escape: () => { this.cursor = null; this.zoom(this.whole); },
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  moveCursor(readings) {
    const isStart = this.cursor === null && Number.isFinite(readings);
    const place = nearest(this.stops, this.cursor ?? this.view[0]) + (isStart ? 0 : readings);
    this.cursor = this.stops[Math.max(0, Math.min(this.stops.length - 1, place))];
    if (this.cursor < this.view[0] || this.cursor > this.view[1]) this.zoomBy(1); else this.draw();
  }

  lineAt(panel, y) {
    let key = null, closest = REACH;
    for (const line of panel.lines.filter(line => line.x[0] <= this.cursor && this.cursor <= line.x.at(-1))) {
      const value = line.y[nearest(line.x, this.cursor)], distance = isNumber(value) ? Math.abs(panel.py(value) - y) : REACH;
      if (distance < closest) [key, closest] = [line.key, distance];
    }
    return key;
  }

  light(key, bringsRowIntoView = false) {
    if (key !== this.lit) for (const row of this.rows) {
      // The table scrolls by itself, and the page stays put.
      const isLit = row.classList.toggle("lit", Number(row.dataset.line) === key);
      if (isLit && bringsRowIntoView) row.closest(".table").scrollTop = row.offsetTop - 2 * row.offsetHeight;
    }
    this.lit = key;
    this.draw();
  }

  // Goes to the finding with this key.
  show(key) {
    const mark = this.chosen = this.marks.find(one => one.key === key), place = nearest(this.stops, mark.start);
    const at = shift => this.stops[Math.max(0, Math.min(this.stops.length - 1, place + shift))];
    this.cursor = mark.start;
    this.zoom([Math.min(mark.start, at(-READINGS_AROUND_A_FINDING)), Math.max(mark.start, at(2 * READINGS_AROUND_A_FINDING))]);
    this.box.scrollIntoView({block: "nearest"});
    this.panels[0].canvas.focus();
  }

  zoomBy(factor) {
    const [from, to] = this.view, middle = this.cursor ?? (from + to) / 2, half = (to - from) * factor / 2;
    this.zoom([middle - half, middle + half]);
  }

  pan(share) {
    this.cursor = null;
    this.zoom(this.view.map(x => x + share * (this.view[1] - this.view[0])));
  }

  // Never beyond the run, nor so far in that no two steps could be told apart.
  zoom([from, to]) {
    const [first, last] = this.whole, width = Math.min(last - first, Math.max(to - from, 2 * this.leastStride, (last - first) / 1e7));
    const start = Math.max(first, Math.min(from, last - width));
    this.view = [start, start + width];
    this.draw();
  }

  draw() {
    if (!this.box.clientWidth) return;
    this.box.dataset.view = this.view.join();
    this.left = 14 + Math.max(30, ...this.panels.map(panel => panel.fitScale()));
    for (const panel of this.panels) panel.draw();
  }
}
