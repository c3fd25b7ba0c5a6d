// Numbers as text, ticks and scales.

// Values that JSON cannot hold come as "NaN", "inf" and "-inf".
const isNumber = value => typeof value === "number";

function numberText(value, digits = 7) {
  if (!isNumber(value)) return value;
  const size = Math.abs(value);
  if (size && (size >= 1e7 || size < 1e-3)) return Number(value.toPrecision(digits)).toExponential().replace("+", "");
  return value.toLocaleString("en", {maximumSignificantDigits: digits});
}

const stepText = step => step.toLocaleString("en", {maximumSignificantDigits: 12});

// About `count` round numbers, no closer than `leastStride`.
function evenTicks(low, high, count, leastStride = 0) {
  const rough = Math.max((high - low) / count, leastStride), power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  const first = Math.ceil(low / stride);
  const ticks = Array.from({length: count + 1}, (_, n) => Number(((first + n) * stride).toPrecision(13)));
  return [...new Set(ticks)].filter(tick => tick <= high);
}

// The place of the value nearest to x, among ascending ones.
function nearest(xs, x) {
  let low = 0, high = xs.length - 1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (xs[middle] < x) low = middle; else high = middle;
  }
  return x - xs[low] <= xs[high] - x ? low : high;
}

// The places of a line's points in view, with one more at each end so that it runs on to the edge.
function pointsInView(line, [from, to]) {
  const first = nearest(line.x, from), last = nearest(line.x, to);
  return [line.x[first] > from ? Math.max(0, first - 1) : first, line.x[last] < to ? Math.min(line.x.length - 1, last + 1) : last];
}

function rangeInView(lines, view) {
  let low = Infinity, high = -Infinity;
  for (const line of lines.filter(line => line.x[0] <= view[1] && line.x.at(-1) >= view[0])) {
    const [first, last] = pointsInView(line, view);
    for (const value of line.y.slice(first, last + 1).filter(isNumber)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high];
}

// Between two powers of ten. Even ticks would crowd at the top of all but a narrow range.
function logTicks(bottom, top, count) {
  const decades = top - bottom;
  if (decades < 0.7) return evenTicks(10 ** bottom, 10 ** top, count);
  if (decades > 2) return evenTicks(bottom, top, count, 1).map(power => Number(`1e${power}`));
  const factors = 3 * decades <= count ? [1, 2, 5] : [1, 3], powers = [0, 1, 2].map(n => Math.floor(bottom) + n);
  const ticks = powers.flatMap(power => factors.map(factor => Number(`${factor}e${power}`)));
  return ticks.filter(tick => 10 ** bottom <= tick && tick <= 10 ** top);
}

// `share` gives 0 for a value at the bottom, and 1 at the top.
function verticalScale([low, high], isLog, count) {
  if (low > high) [low, high] = [1, 10];
  const warp = isLog ? Math.log10 : value => value / 4; // the range of two huge values must not overflow
  const padding = (warp(high) - warp(low)) / 25 || Math.abs(warp(low)) / 10 || 0.25;
  const bottom = warp(low) - padding, top = warp(high) + padding;
  const ticks = isLog ? logTicks(bottom, top, count) : evenTicks(bottom * 4, top * 4, count);
  return {ticks, share: value => (warp(value) - bottom) / (top - bottom)};
}
