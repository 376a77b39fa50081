// The per-layer table, roofline, tuning curve and baseline runtime table of one run.
"use strict";

function getLayers(run) {
  return run.layers.map((index, i) => ({...data.layers[index], seconds: run.layer_ns[i] * 1e-9}));
}

const getPeak = (layer, run) => (layer.quantized ? run.peak_int8 : run.peak_float32);
const formatSchedule = (layer) => `${layer.algorithm} ${layer.schedule}`.trim();

// Shows the first `visibleRowCount` rows, and a button that expands the table.
function renderCollapsedTable(columns, rows) {
  const visibleRowCount = 12;
  if (rows.length <= visibleRowCount + 3) return renderTable(columns, rows);
  const expandTable = () => container.replaceChildren(renderTable(columns, rows));
  const button = makeHtml("button.more", {onclick: expandTable}, `Show all ${rows.length} layers`);
  const container = makeHtml("div", renderTable(columns, rows.slice(0, visibleRowCount)), button);
  return container;
}

function renderLayerTable(run) {
  const layers = getLayers(run).sort((a, b) => b.seconds - a.seconds);
  const total = computeSum(layers.map((layer) => layer.seconds));
  if (total === 0) return renderNote("This run has no times for its layers.");
  const getPeakFraction = (layer) =>
    layer.seconds && getPeak(layer, run) && layer.macs / layer.seconds / getPeak(layer, run);
  const renderOrigin = (layer) =>
    layer.origin && layer.origin !== "measured" && makeHtml("span.badge.note", layer.origin);
  return renderCollapsedTable([
    {title: "Layer", classes: "name", render: (layer) => [layer.name, makeHtml("small", layer.shape)]},
    {title: "Time", classes: "number", render: (layer) => renderTime(layer.seconds, run.estimated)},
    {title: "Share", classes: "number", render: (layer) => format.percent(layer.seconds / total)},
    {title: "", classes: "wide", render: (layer) =>
      renderBar(layer.seconds / layers[0].seconds, run.estimated ? "estimate" : "")},
    {title: "Of peak", classes: "number", render: (layer) => formatOrDash(getPeakFraction(layer), format.percent)},
    {
      title: "Schedule",
      classes: "schedule",
      render: (layer) =>
        layer.algorithm && [layer.algorithm, " ", renderOrigin(layer), makeHtml("small", layer.schedule)],
    },
  ], layers);
}

function renderRoofline(run) {
  const layers = getLayers(run).filter((layer) => layer.seconds > 0 && layer.bytes > 0);
  const points = layers.filter((layer) => layer.macs > 0).map((layer) => ({
    layer,
    intensity: layer.macs / layer.bytes,
    speed: layer.macs / layer.seconds / 1e9,
  }));
  if (points.length === 0) return renderNote("This run has no timed layer with weights.");
  const peaks = [...new Set(points.map(({layer}) => getPeak(layer, run) / 1e9))].filter(Boolean);
  const bandwidth = getExtent(layers.map((layer) => layer.bytes / layer.seconds / 1e9))[1];
  const maxSeconds = getExtent(layers.map((layer) => layer.seconds))[1];
  const [minIntensity, maxIntensity] =
    getExtent([...points.map((point) => point.intensity), ...peaks.map((peak) => peak / bandwidth)]);
  const [minSpeed, maxSpeed] = getExtent([...points.map((point) => point.speed), ...peaks]);
  const yMin = minSpeed / 2;

  const drawRoof = (peak, {x, y, right}) => {
    const start = Math.max(minIntensity / 2, yMin / bandwidth);
    const ridge = [x(peak / bandwidth), y(peak)];
    return [
      makeSvg("path.roof.estimate", {d: formatPath([[x(start), y(start * bandwidth)], ridge])}),
      makeSvg("path.roof", {d: formatPath([ridge, [right, y(peak)]])}),
    ];
  };
  const drawLayer = ({layer, intensity, speed}, {x, y}) => makeSvg(
    `circle.layer.${run.estimated ? "estimate" : ""}`,
    {cx: x(intensity), cy: y(speed), r: 2.5 + 4 * Math.sqrt(layer.seconds / maxSeconds)},
    makeSvg("title", `${layer.name}\n${layer.shape}\n${format.seconds(layer.seconds)}, ${speed.toFixed(1)} GMAC/s`),
  );
  return [
    renderChart({
      title: "Roofline",
      height: 250,
      xAxis: makeLogAxis([minIntensity / 2, maxIntensity * 2]),
      yAxis: makeLogAxis([yMin, maxSpeed * 1.5]),
      draw: (frame) => [peaks.map((peak) => drawRoof(peak, frame)), points.map((point) => drawLayer(point, frame))],
    }),
    renderLegend({
      layer: "layer, sized by time",
      roof: peaks.length > 0 && `peak, ${peaks.map((peak) => peak.toFixed(0)).join(" and ")} GMAC/s`,
      slope: peaks.length > 0 && `highest bandwidth of a layer, ${bandwidth.toFixed(1)} GB/s`,
    }),
    points.some(({layer, speed}) => peaks.length > 0 && speed * 1e9 > getPeak(layer, run)) &&
      renderNote("Work is counted as in direct convolution, so an algorithm with fewer MACs can exceed the peak."),
  ];
}

function renderTuningChart(curve, estimated) {
  const last = curve.at(-1);
  if (!last?.tuning_seconds) return renderNote("No trials are stored for this model, device and version of Hone.");
  const classes = estimated ? "estimate" : "";
  const formatElapsed = (seconds) => (seconds === 0 ? "0" : format.duration(seconds));
  const steps = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 18000, 36000];
  const formatStepPath = ({x, y}) => curve.map((point, i) => i === 0
    ? `M${x(point.tuning_seconds)},${y(point.model_seconds)}`
    : `H${x(point.tuning_seconds)}V${y(point.model_seconds)}`).join("");
  return [
    renderChart({
      title: "Best time against tuning time",
      height: 250,
      xAxis: makeLinearAxis([0, 1.04 * last.tuning_seconds], formatElapsed, steps),
      yAxis: makeLinearAxis(getTimeRange(curve.map((point) => point.model_seconds)), format.seconds),
      draw: (frame) => [
        makeSvg(`path.line.${classes}`, {d: formatStepPath(frame)}),
        makeSvg(`circle.dot.${classes}`, {cx: frame.x(last.tuning_seconds), cy: frame.y(last.model_seconds), r: 3}),
      ],
    }),
    renderNote("The sum of the layers' best times went from ", renderTime(curve[0].model_seconds, estimated), " to ",
           renderTime(last.model_seconds, estimated), ` in ${format.duration(last.tuning_seconds)}.`),
  ];
}

function renderPeerTable(run) {
  const hone = {name: "Hone", comparable: true, seconds: run.seconds, estimated: run.estimated};
  const rows = [hone, ...run.peers].sort((a, b) => (a.seconds || Infinity) - (b.seconds || Infinity) || 0);
  const maxSeconds = getExtent(rows.map((row) => row.seconds))[1];
  const getBarClass = (row) => (row !== hone ? "peer" : run.estimated ? "estimate" : "");
  const formatNote = (row) =>
    [row.precision, !row.comparable && "not comparable", row.failure].filter(Boolean).join(", ");
  return renderTable([
    {title: "Runtime", classes: "name", render: (row) => [row.name, " ", makeHtml("span.muted", formatNote(row))]},
    {title: "Time", classes: "number", render: (row) =>
      formatOrDash(row.seconds, (seconds) => renderTime(seconds, row.estimated))},
    {title: "", classes: "wide.long", render: (row) => renderBar(row.seconds / maxSeconds, getBarClass(row))},
    {title: "Hone's speed", classes: "number", render: (row) =>
      row !== hone && row.seconds > 0 && renderSpeedup(row, run)},
  ], rows);
}
