// One canvas of a plot, with its legend and its readout. Text from a log enters only by textContent and fillText.

const RIGHT = 12, TOP = 10, BOTTOM = 6, AXIS = 34, FONT = "12px system-ui, sans-serif";
const TALL = 270, MEDIUM = 180, SHORT = 110, TICK_SPACING = 110;
const MOST_DOTTED = 60; // readings in view, up to which each gets a dot
const LEAST_IN_A_TREND = 15; // points in view; closer up, its straight pieces would cut across the readings
const FAR_OFF = 1e4; // heights of the canvas; beyond that a browser may not draw a line at all
const rootStyle = getComputedStyle(document.documentElement);
const colour = name => rootStyle.getPropertyValue("--" + name);

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

class Panel {
  constructor(plot, data, box, isFirst, isLast) {
    Object.assign(this, data, {plot, isFirst, footer: isLast ? AXIS : BOTTOM});
    this.lines = data.lines.map((line, key) => Object.assign(line, {key})).filter(line => line.x.length);
    this.legend = element(box, "div", {className: "legend"});
    const frame = element(box, "div", {className: "panel"});
    this.canvas = element(frame, "canvas", {tabIndex: 0, role: "img", ariaLabel: `Plot of ${this.lines[0]?.name}. ${KEYS}`});
    this.height = isFirst ? TALL : this.lines.length > 1 ? MEDIUM : SHORT;
    this.canvas.style.height = TOP + this.height + this.footer + "px";
    this.readout = element(frame, "div", {className: "readout", ariaLive: isFirst ? "polite" : "off"});
    this.pen = this.canvas.getContext("2d");
    this.writeLegend();
  }

  // Of a sweep's many lines, those that are picked, or else the leaders.
  get namedLines() {
    const {hasRows, picked} = this.plot;
    return !hasRows ? this.lines : this.lines.filter(line => picked.size ? picked.has(line.key) : line.colour !== "muted");
  }

  colourOf(line) {
    const {picked, lit} = this.plot;
    const usual = picked.size ? picked.get(line.key) ?? "muted" : line.colour;
    return usual === "muted" && line.key === lit ? "ink" : usual;
  }

  writeLegend() {
    const entries = new Map(this.namedLines.map(line => [line.name, this.colourOf(line)]));
    if (this.limit) entries.set("limit for the mean of the shaded stretch", "limit");
    if (this.lines.some(line => !line.y.every(isNumber))) entries.set("at the top: NaN or infinite", "error");
    this.legend.replaceChildren();
    for (const [name, look] of entries) element(this.legend, "span", {textContent: name}).style.setProperty("--colour", `var(--${look})`);
  }

  // Before drawing, since all panels leave the same room for their labels. Gives the width of the widest.
  fitScale() {
    const {view, picked} = this.plot;
    let [low, high] = rangeInView(picked.size ? this.namedLines : this.lines, view);
    if (this.bounds && !picked.size && low < this.bounds[1] && high > this.bounds[0]) [low, high] = [Math.max(low, this.bounds[0]), Math.min(high, this.bounds[1])];
    const [first, last, limit] = this.limit ?? [];
    if (first <= view[1] && last >= view[0] && (limit > 0 || !this.log)) [low, high] = [Math.min(low, limit), Math.max(high, limit)];
    this.scale = verticalScale([low, high], this.log, this.height > SHORT ? 6 : 3);
    this.pen.font = FONT;
    return Math.max(0, ...this.scale.ticks.map(tick => this.pen.measureText(numberText(tick, 12)).width));
  }

  get width() { return this.canvas.clientWidth - this.plot.left - RIGHT; }
  px(x) { const [from, to] = this.plot.view; return this.plot.left + (x - from) / (to - from) * this.drawnWidth; }
  py(value) { return TOP + (1 - Math.max(-FAR_OFF, Math.min(FAR_OFF, this.scale.share(value)))) * this.height; }

  xAt(offset) {
    const [from, to] = this.plot.view;
    return from + Math.min(1, Math.max(0, (offset - this.plot.left) / this.width)) * (to - from);
  }

  draw() {
    const {canvas, pen, plot} = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    this.drawnWidth = this.width;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = FONT;
    this.drawAxes();
    pen.beginPath();
    pen.rect(plot.left - 2, 0, this.drawnWidth + 4, TOP + this.height);
    pen.clip();
    this.drawMarks();
    const weight = line => line.key === plot.lit || line.colour === "trend" ? 2 : this.colourOf(line) === "muted" ? 0 : 1;
    for (const line of this.lines.toReversed().sort((a, b) => weight(a) - weight(b))) this.drawLine(line, weight(line));
    if (this.limit) this.dash("limit", this.px(this.limit[0]) - 3, this.py(this.limit[2]), this.px(this.limit[1]), this.py(this.limit[2]), 2);
    if (this.isFirst) this.writeMarkLabels();
    if (plot.cursor !== null) this.band("quiet", 0.8, plot.cursor, plot.cursor);
    if (plot.cursor !== null && plot.dragFrom !== null) this.band("info", 0.15, plot.dragFrom, plot.cursor);
    this.writeReadout();
  }

  fill(name, alpha, ...box) {
    Object.assign(this.pen, {fillStyle: colour(name), globalAlpha: alpha}).fillRect(...box);
    this.pen.globalAlpha = 1;
  }

  band(name, alpha, from, to) { this.fill(name, alpha, this.px(from) - 0.5, TOP, this.px(to) - this.px(from) + 1, this.height); }
  write(text, x, y, textAlign, name = "quiet") { Object.assign(this.pen, {fillStyle: colour(name), textAlign}).fillText(text, x, y); }

  dash(name, x0, y0, x1, y1, lineWidth = 1) {
    const pen = Object.assign(this.pen, {strokeStyle: colour(name), lineWidth});
    pen.setLineDash([6, 3]);
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
    pen.stroke();
    pen.setLineDash([]);
  }

  drawAxes() {
    const {left, view, axis, leastStride} = this.plot, floor = TOP + this.height;
    for (const tick of this.scale.ticks) {
      this.fill("rule", 1, left, this.py(tick), this.drawnWidth, 1);
      this.write(numberText(tick, 12), left - 8, this.py(tick) + 4, "right");
    }
    if (this.footer !== AXIS) return;
    for (const tick of evenTicks(...view, Math.ceil(this.drawnWidth / TICK_SPACING), leastStride)) {
      const half = this.pen.measureText(stepText(tick)).width / 2;
      this.fill("quiet", 1, this.px(tick) - 0.5, floor, 1, 4);
      this.write(stepText(tick), Math.max(half, Math.min(this.px(tick), this.canvas.clientWidth - half)), floor + 16, "center");
    }
    this.write(axis, left + this.drawnWidth / 2, floor + 31, "center");
  }

  drawMarks() {
    if (this.limit) this.band("quiet", 0.1, this.limit[0], this.limit[1]);
    const shaded = this.plot.chosen ?? this.plot.marks[0]; // several would muddy one another
    if (shaded) this.band(shaded.severity, 0.1, shaded.start, shaded.end);
    for (const mark of this.plot.marks) {
      // Faint, or it would hide a spike of one step.
      this.band(mark.severity, 0.25, mark.start, mark.start);
      this.fill(mark.severity, 1, this.px(mark.start) - 1, TOP + this.height - 6, 2, 6);
    }
    for (const x of this.plot.restarts) this.dash("ink", this.px(x), TOP, this.px(x), TOP + this.height);
  }

  // Each in the first of a few rows that has room for it, or not at all.
  writeMarkLabels() {
    const {chosen, marks, restarts, view, left} = this.plot, rows = [[], [], []];
    const all = [...chosen ? [chosen] : [], ...restarts.map(start => ({start, label: "restart", severity: "ink"})), ...marks.filter(mark => mark !== chosen)];
    for (const {start, label, severity} of all.filter(mark => view[0] <= mark.start && mark.start <= view[1])) {
      const width = this.pen.measureText(label).width, at = this.px(start);
      const from = at - 5 - width > left ? at - 5 - width : at + 5, isFree = other => other.to + 8 < from || from + width + 8 < other.from;
      const row = rows.findIndex(taken => taken.every(isFree));
      if (row < 0 || rows.flat().some(other => other.label === label && !isFree(other))) continue;
      rows[row].push({from, to: from + width, label});
      this.write(label, from, TOP + 20 + 14 * row, "left", severity);
    }
  }

  drawLine(line, weight) {
    const {pen, plot} = this, name = this.colourOf(line), [first, last] = pointsInView(line, plot.view);
    if (name === "trend" && last - first < LEAST_IN_A_TREND) return;
    const isDotted = last - first < MOST_DOTTED && weight > 0 && name !== "trend", lost = [];
    Object.assign(pen, {strokeStyle: colour(name), fillStyle: colour(name), lineJoin: "round"});
    Object.assign(pen, {lineWidth: weight > 1 || plot.picked.has(line.key) ? 2 : 1.2, globalAlpha: plot.hasRows && !weight ? 0.4 : 1});
    pen.beginPath();
    for (let n = first; n <= last; n++) {
      if (!isNumber(line.y[n])) { lost.push(n); continue; }
      const x = this.px(line.x[n]), y = this.py(line.y[n]), isJoined = n > first && isNumber(line.y[n - 1]);
      pen[isJoined ? "lineTo" : "moveTo"](x, y);
      if (isDotted || !(isNumber(line.y[n - 1]) || isNumber(line.y[n + 1]))) pen.fillRect(x - 1.5, y - 1.5, 3, 3);
    }
    pen.stroke();
    pen.globalAlpha = 1;
    for (const n of lost) this.fill("error", 1, this.px(line.x[n]) - 2, TOP - 3, 4, 8);
  }

  // Each value comes with its own step, since series are logged at different ones.
  writeReadout() {
    const {cursor, lit, axis, hasRows, view} = this.plot, nearestOfName = new Map();
    const lines = [...this.lines.filter(line => hasRows && line.key === lit), ...this.namedLines.filter(line => line.colour !== "trend")];
    for (const line of cursor === null ? [] : lines) {
      if (!hasRows && line.key > 0 && (cursor < line.x[0] || cursor > line.x.at(-1))) continue;
      const n = nearest(line.x, cursor), distance = Math.abs(line.x[n] - cursor);
      if (!(nearestOfName.get(line.name)?.distance <= distance)) nearestOfName.set(line.name, {line, n, distance});
    }
    this.readout.replaceChildren();
    for (const {line, n} of nearestOfName.values()) {
      const logged = [line.epoch && `epoch ${stepText(line.epoch[n])}`, line.step && `step ${stepText(line.step[n])}`].filter(Boolean).join(", ");
      const place = !logged ? `${axis} ${stepText(line.x[n])}` : axis === "reading" ? `${logged} (reading ${stepText(line.x[n])})` : logged;
      element(this.readout, "div", {textContent: `${line.name}: ${numberText(line.y[n])} at ${place}`}).style.setProperty("--colour", `var(--${this.colourOf(line)})`);
      if (isNumber(line.y[n])) this.fill(this.colourOf(line), 1, this.px(line.x[n]) - 3, this.py(line.y[n]) - 3, 6, 6);
    }
    const isOnTheLeft = cursor > (view[0] + view[1]) / 2;
    Object.assign(this.readout.style, {left: isOnTheLeft ? this.plot.left + "px" : "", right: isOnTheLeft ? "" : RIGHT + "px"});
  }
}
