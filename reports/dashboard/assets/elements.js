// The page's data, number formats, and DOM helpers for the overview and series pages.
// Strings are inserted only as text nodes or attribute values, which prevents markup injection.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const DAY_MS = 24 * 3600e3;

// Creates a DOM element, as in `makeHtml("td.number", {title: "Median"}, "1 ms")`.
// The attribute object is optional. Children that are null or false are omitted.
function createElement(namespace, selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElementNS(namespace, tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}
const makeHtml = (...parts) => createElement("http://www.w3.org/1999/xhtml", ...parts);
const makeSvg = (...parts) => createElement("http://www.w3.org/2000/svg", ...parts);

const computeSum = (values) => values.reduce((total, value) => total + value, 0);
const isTimed = (run) => run.status === "ok";

function formatWithUnit(value, units) {
  const [size, name] = units.find(([size]) => Math.abs(value) >= 0.9995 * size) ?? units.at(-1);
  const scaled = value / size;
  return `${Math.abs(scaled) >= 999.5 ? scaled.toFixed(0) : scaled.toPrecision(3)} ${name}`;
}

const format = {
  seconds: (seconds) => formatWithUnit(seconds, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]]),
  duration: (seconds) => formatWithUnit(seconds, [[3600, "h"], [60, "min"], [1, "s"]]).replace(/\.0+ /, " "),
  bytes: (bytes) => formatWithUnit(bytes, [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]]),
  percent: (fraction) => `${(100 * fraction).toFixed(1)}%`,
  change: (ratio) => `${ratio < 1 ? "−" : "+"}${format.percent(Math.abs(ratio - 1))}`,
  date: (ms) => new Date(ms).toISOString().slice(0, 10),
  dateTime: (ms) => new Date(ms).toISOString().slice(0, 16).replace("T", " "),
  count: (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`,
  target: (series) => `${series.target} · ${format.count(series.threads, "thread")}`,
};

// A value that was not measured is stored as 0, and is shown as a dash.
const formatOrDash = (value, formatter) => (value ? formatter(value) : "–");

function renderTime(seconds, estimated) {
  const text = format.seconds(seconds);
  return estimated ? makeHtml("span.estimated", {title: "Estimated, not measured"}, `≈ ${text}`) : text;
}

function renderSpeedup(peer, run) {
  const ratio = peer.seconds / run.seconds;
  const title = `The peer takes ${format.seconds(peer.seconds)}. Above 1, Hone is faster.`;
  const text = `${run.estimated ? "≈ " : ""}${ratio.toFixed(2)}×`;
  return makeHtml(run.estimated ? "span.estimated" : "span", {title}, text);
}

function renderStatus(run) {
  const text = {ok: "✓ correct", wrong: "✕ wrong", failed: "✕ failed"}[run.status];
  return makeHtml(`span.check.${isTimed(run) ? "good" : "error"}`, {title: run.failure}, text);
}

const renderBadge = (alert) => makeHtml(`span.badge.${alert.level}`, alert.title);

const renderBar = (fraction, classes = "") =>
  makeHtml("span.bar", makeHtml(`i.${classes}`, {style: `width: ${100 * fraction}%`}));

function renderAlert(alert, ...subject) {
  const text = makeHtml("p", subject, makeHtml("span", alert.text));
  return makeHtml("li", makeHtml("div", renderBadge(alert)), text, makeHtml("time", format.date(alert.time_ms)));
}

// Each element of `columns` is {title, classes, render: (row) => content}.
const renderHeaderRow = (columns) =>
  makeHtml("tr", columns.map(({title, classes = ""}) => makeHtml(`th.${classes}`, title)));
const renderBodyRow = (columns, row) =>
  makeHtml("tr", columns.map(({render, classes = ""}) => makeHtml(`td.${classes}`, render(row))));

function renderTable(columns, rows) {
  const body = makeHtml("tbody", rows.map((row) => renderBodyRow(columns, row)));
  return makeHtml("div.scrollable", makeHtml("table", makeHtml("thead", renderHeaderRow(columns)), body));
}

function renderSection(title, aside, ...content) {
  return makeHtml("section", makeHtml("header", makeHtml("h2", title), aside), content);
}

const renderNote = (...text) => makeHtml("p.footnote", text);
