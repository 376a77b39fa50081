// Tables that compare two runs of a series.
"use strict";

function formatRatio(before, after) {
  if (!before || !after) return "–";
  return before === after ? "same" : format.change(after / before);
}

function renderPropertyTable(base, run) {
  const makeNumberRow = (title, key, formatter) => ({
    title,
    formatValue: (side) => formatOrDash(side[key], (value) => formatter(value, side.estimated)),
    change: formatRatio(base[key], run[key]),
  });
  const makeTextRow = (title, key) =>
    ({title, formatValue: (side) => side[key] || "–", change: base[key] === run[key] ? "same" : "differs"});
  return renderTable([
    {title: "", render: (row) => row.title},
    {title: format.dateTime(base.time_ms), classes: "value", render: (row) => row.formatValue(base)},
    {title: format.dateTime(run.time_ms), classes: "value", render: (row) => row.formatValue(run)},
    {title: "Change", classes: "number", render: (row) => row.change},
  ], [
    makeNumberRow("Time", "seconds", renderTime),
    makeNumberRow("Reference kernel", "reference_seconds", renderTime),
    makeNumberRow("Library size", "library_bytes", format.bytes),
    makeNumberRow("Memory", "memory_bytes", format.bytes),
    makeTextRow("Revision", "revision"),
    makeTextRow("Rewrites", "rewrites"),
    makeTextRow("Library hash", "library_hash"),
    makeTextRow("Machine", "machine"),
    makeTextRow("Hardware", "hardware"),
  ]);
}

// Matches the layers of `base` and `run` by name, and by order of occurrence where a name repeats.
function pairLayers(base, run) {
  const pairs = new Map();
  for (const [side, layers] of [["before", getLayers(base)], ["after", getLayers(run)]]) {
    const nameCounts = new Map();
    for (const layer of layers) {
      nameCounts.set(layer.name, (nameCounts.get(layer.name) ?? 0) + 1);
      const key = `${nameCounts.get(layer.name)} ${layer.name}`;
      pairs.set(key, {...pairs.get(key), name: layer.name, [side]: layer});
    }
  }
  return [...pairs.values()].map((pair) =>
    ({...pair, delta: (pair.after?.seconds ?? 0) - (pair.before?.seconds ?? 0)}));
}

function renderLayerChanges(base, run) {
  const pairs = pairLayers(base, run).sort((a, b) => Math.abs(b.delta) - Math.abs(a.delta));
  if (pairs.length === 0) return null;
  const maxDelta = Math.abs(pairs[0].delta) || 1;
  const renderLayerTime = (layer, side) =>
    formatOrDash(layer?.seconds, (seconds) => renderTime(seconds, side.estimated));
  const renderDelta = ({delta}) => makeHtml("span.diverging",
    renderBar(Math.max(-delta, 0) / maxDelta, "good"), renderBar(Math.max(delta, 0) / maxDelta, "error"));
  const renderSchedule = ({before, after}) => {
    if (!before || !after) return before ? "layer removed" : "layer added";
    if (formatSchedule(before) === formatSchedule(after)) return null;
    return [makeHtml("small", makeHtml("del", formatSchedule(before))), makeHtml("small.new", formatSchedule(after))];
  };
  return renderCollapsedTable([
    {title: "Layer", classes: "name", render: (pair) => pair.name},
    {title: "Before", classes: "number", render: (pair) => renderLayerTime(pair.before, base)},
    {title: "After", classes: "number", render: (pair) => renderLayerTime(pair.after, run)},
    {title: "Change", classes: "number", render: (pair) => formatRatio(pair.before?.seconds, pair.after?.seconds)},
    {title: "", classes: "wide", render: renderDelta},
    {title: "Change of schedule", classes: "schedule", render: renderSchedule},
  ], pairs);
}
