// The page of one series. The URL fragment holds the selected run, the baseline run and the period, so a view can be
// shared as a link.
"use strict";

const timedRuns = data.runs.filter(isTimed);

function readView() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const findRun = (key) => timedRuns.find((run) => run.time_ms === Number(parameters.get(key)));
  const run = findRun("run") ?? timedRuns.at(-1);
  const base = findRun("base") ?? timedRuns[Math.max(timedRuns.indexOf(run) - 1, 0)];
  return {run, base, days: Number(parameters.get("days")) || 90};
}

function makeFragment(changes) {
  return `#${new URLSearchParams({...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes})}`;
}

function updateView(changes) {
  location.hash = makeFragment(changes);
}

function renderRunPicker(id, key, label, selectedRun) {
  const formatRun = (run) => [format.dateTime(run.time_ms), run.revision.slice(0, 20)].filter(Boolean).join(" · ");
  const options = timedRuns.map((run) => makeHtml("option", {value: run.time_ms}, formatRun(run))).reverse();
  const picker =
    makeHtml("select", {id, "aria-label": label, onchange: () => updateView({[key]: picker.value})}, options);
  picker.value = selectedRun.time_ms;
  return picker;
}

function renderMetrics(run) {
  const renderMetric = (title, value, note) =>
    makeHtml("div", makeHtml("dt", title), makeHtml("dd", value, makeHtml("small", note)));
  const peer = run.best_peer;
  const range = `${format.seconds(run.low)} to ${format.seconds(run.high)}`;
  return makeHtml("dl.metrics",
    renderMetric("Time", renderTime(run.seconds, run.estimated), run.estimated ? "estimated" : range),
    renderMetric("Speed vs peer", peer ? renderSpeedup(peer, run) : "–", peer?.name),
    renderMetric("Latest check", renderStatus(data.latest), format.date(data.latest.time_ms)),
    renderMetric("Library", formatOrDash(run.library_bytes, format.bytes), run.library_hash),
    renderMetric("Memory", formatOrDash(run.memory_bytes, format.bytes), "peak resident"),
    renderMetric("Tuning", formatOrDash(run.tuning_seconds, format.duration), "before this run"));
}

function renderChangeList() {
  const renderItem = (change) => {
    const base = data.runs.slice(0, change.run).findLast((run) => isTimed(run) && !run.estimated);
    const href = makeFragment({run: change.time_ms, base: base.time_ms});
    const onclick = () => document.getElementById("base").closest("section").scrollIntoView();
    const row = renderAlert(change);
    row.querySelector("p span").append(" ", makeHtml("a", {href, onclick}, "Compare"));
    return row;
  };
  return data.changes.length > 0 && makeHtml("ul.alerts", data.changes.map(renderItem).reverse());
}

function renderHistory({run, days}) {
  const getAgeDays = (other) => (data.latest.time_ms - other.time_ms) / DAY_MS;
  const renderPeriod = ([text, length]) =>
    makeHtml("a", {href: makeFragment({days: length}), "aria-current": length === days}, text);
  const runs = data.runs.filter((other) => getAgeDays(other) <= days);
  const periods = [["30 days", 30], ["90 days", 90], ["All", Infinity]];
  return renderSection("History", getAgeDays(data.runs[0]) > 30 && makeHtml("div.periods", periods.map(renderPeriod)),
    renderHistoryChart(runs, run, (other) => updateView({run: other.time_ms})), renderChangeList());
}

function renderComparison({run, base}) {
  if (timedRuns.length < 2) return renderSection("Compare runs", null, renderNote("There is one timed run so far."));
  const pickers =
    [renderRunPicker("base", "base", "Run to compare with", base), "→", renderRunPicker("other", "run", "Run", run)];
  return renderSection("Compare runs", makeHtml("div.pickers", pickers), renderPropertyTable(base, run),
    renderLayerChanges(base, run));
}

function renderRunSections(view) {
  const {run} = view;
  const renderCaption = (text) => makeHtml("span.muted", text);
  return [
    renderHistory(view),
    renderSection("Layers, slowest first", renderRunPicker("run", "run", "Run", run),
      run.rewrites && renderNote(`The graph is rewritten by ${run.rewrites}.`), renderLayerTable(run)),
    makeHtml("div.pair",
      renderSection("Roofline", renderCaption("GMAC/s against MACs per byte"), renderRoofline(run)),
      renderSection("Tuning", renderCaption("best time against tuning time, up to the latest run"),
        renderTuningChart(data.tuning_curve, data.timed.estimated))),
    run.peers.length > 0 && renderSection("Peers", null, renderPeerTable(run)),
    renderComparison(view),
  ];
}

function renderPage() {
  const {series, alerts} = data;
  const view = readView();
  const displayedRun = view.run ?? data.latest;
  const focusedId = document.activeElement?.id;
  document.title = `${series.model} on ${series.device} · Hone`;
  document.querySelector("main").replaceChildren(makeHtml("div",
    makeHtml("h1", series.model, makeHtml("span.muted", ` on ${series.device}`)),
    makeHtml("p.subtitle", `${format.target(series)} · run of ${format.dateTime(displayedRun.time_ms)} UTC`,
      displayedRun.revision && [" at ", makeHtml("code", displayedRun.revision)]),
    alerts.length > 0 && makeHtml("ul.alerts", alerts.map((alert) => renderAlert(alert))),
    view.run ? [renderMetrics(view.run), renderRunSections(view)] : renderNote("This series has no timed run yet.")));
  if (focusedId) document.getElementById(focusedId).focus({preventScroll: true});
}

addEventListener("hashchange", renderPage);
renderPage();
