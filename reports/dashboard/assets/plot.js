// Axes, and an SVG chart that resizes with its container.
"use strict";

function getExtent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

// Returns a padded range for `times`. It spans at least 20% of the maximum, so that noise is not magnified.
function getTimeRange(times) {
  const [low, high] = getExtent(times);
  const padding = Math.max(0.12 * (high - low), 0.1 * high - (high - low) / 2);
  return [Math.max(low - padding, 0), high + padding];
}

function listMultiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from({length: Math.floor(high / step) - first + 1}, (_, i) => (first + i) * step);
}

// An axis has three functions: `normalize` maps a value to [0, 1], `getTicks(count)` returns about `count` tick values,
// and `formatTick` returns a tick's label.
function makeLinearAxis([low, high], formatTick, steps) {
  return {
    normalize: (value) => (value - low) / (high - low),
    getTicks(count) {
      const minStep = (high - low) / count;
      const decimal = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(minStep)));
      return listMultiples([...(steps ?? []), ...decimal].find((step) => step >= minStep), low, high);
    },
    formatTick,
  };
}

function makeLogAxis([low, high]) {
  const decades = listMultiples(1, Math.log10(low) - 1, Math.log10(high)).map((power) => 10 ** power);
  const listTicks = (factors) =>
    decades.flatMap((decade) => factors.map((f) => f * decade)).filter((tick) => tick >= low && tick <= high);
  return {
    normalize: (value) => Math.log(value / low) / Math.log(high / low),
    getTicks: (count) => [[1, 2, 5], [1, 3]].map(listTicks).find((ticks) => ticks.length <= count) ?? listTicks([1]),
    formatTick: (value) => String(Number(value.toPrecision(1))),
  };
}

function makeDateAxis(range) {
  if (range[1] - range[0] < 2 * DAY_MS) {
    const minutes = [1, 2, 5, 15, 30, 60, 180, 360, 720, 1440];
    return makeLinearAxis(range, (ms) => format.dateTime(ms).slice(11), minutes.map((count) => count * 60e3));
  }
  const formatTick = (ms) => new Date(ms).toLocaleDateString("en", {month: "short", day: "numeric", timeZone: "UTC"});
  return makeLinearAxis(range, formatTick, [1, 2, 7, 14, 28, 56, 91, 182, 364].map((days) => days * DAY_MS));
}

const formatPath = (points) => `M${points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}`;

// `draw(frame)` returns the SVG marks. `frame` has the scales `x` and `y`, and the edges of the plot area.
function renderChart({title, height, xAxis, yAxis, draw}) {
  const container = makeHtml("div.chart", {style: `height: ${height}px`});
  const renderSvg = (width) => {
    const [left, right, top, bottom] = [60, width - 10, 20, height - 24];
    const x = (value) => left + xAxis.normalize(value) * (right - left);
    const y = (value) => bottom - yAxis.normalize(value) * (bottom - top);
    const yTicks = yAxis.getTicks(height / 42).map((tick) => [
      makeSvg("line.grid", {x1: left, x2: right, y1: y(tick), y2: y(tick)}),
      makeSvg("text.end", {x: left - 8, y: y(tick) + 4}, yAxis.formatTick(tick)),
    ]);
    const xTicks = xAxis.getTicks((right - left) / 64).map((tick) => [
      makeSvg("line.axis", {x1: x(tick), x2: x(tick), y1: bottom, y2: bottom + 4}),
      x(tick) < width - 22 && makeSvg("text.middle", {x: x(tick), y: bottom + 18}, xAxis.formatTick(tick)),
    ]);
    const axis = makeSvg("line.axis", {x1: left, x2: right, y1: bottom, y2: bottom});
    const marks = draw({x, y, left, right, top, bottom});
    const attributes = {width, height, role: "img", "aria-label": title};
    container.replaceChildren(makeSvg("svg", attributes, yTicks, xTicks, axis, marks));
  };
  queueMicrotask(() => renderSvg(container.clientWidth));  // The microtask runs once `container` is attached.
  new ResizeObserver(() => container.isConnected && renderSvg(container.clientWidth)).observe(container);
  return container;
}

const renderLegend = (entries) =>
  makeHtml("p.legend", Object.entries(entries).map(([classes, text]) =>
    text && makeHtml("span", makeHtml(`i.${classes}`), text)));
