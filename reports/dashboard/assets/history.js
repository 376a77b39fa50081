// Charts of a series' runs over time: the overview's sparkline, and the full chart of the series page.
"use strict";

// Splits `runs` into line segments. A missed or failed run ends a segment, as does a switch to or from estimates.
function splitSegments(runs) {
  const segments = [];
  runs.forEach((run, i) => {
    if (!isTimed(run)) return;
    if (run.missed || runs[i - 1]?.estimated !== run.estimated) segments.push([]);
    segments.at(-1).push(run);
  });
  return segments;
}

function drawRuns(runs, {x, y, bottom}, hasDots) {
  const getPoint = (run) => [x(run.time_ms), y(run.seconds)];
  const lines = splitSegments(runs).map((segment) => {
    const classes = segment[0].estimated ? "estimate" : "";
    const dots = segment.filter((run) => hasDots || segment.length === 1 || run === runs.at(-1)).map(getPoint);
    return [
      makeSvg(`path.line.${classes}`, {d: formatPath(segment.map(getPoint))}),
      dots.map(([cx, cy]) => makeSvg(`circle.dot.${classes}`, {cx, cy, r: hasDots ? 2.6 : 2})),
    ];
  });
  const drawCross = (run) => makeSvg("path.cross", {d: `M${x(run.time_ms) - 3},${bottom - 9}l6,6m0,-6l-6,6`});
  return [lines, runs.filter((run) => !isTimed(run)).map(drawCross)];
}

// Every sparkline's x axis ends at `newestMs`, so the line of a series that has stopped ends early.
function renderSparkline(runs, newestMs) {
  const [width, height] = [150, 30];
  const dates = makeLinearAxis([Math.min(runs[0].time_ms, newestMs - 7 * DAY_MS), newestMs]);
  const times = makeLinearAxis(getTimeRange(runs.filter(isTimed).map((run) => run.seconds)));
  const plotTransform = {
    x: (ms) => 4 + dates.normalize(ms) * (width - 8),
    y: (seconds) => height * (1 - times.normalize(seconds)),
    bottom: height,
  };
  const label = `The last ${format.count(runs.length, "run")}`;
  return makeSvg("svg.sparkline", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label},
    drawRuns(runs, plotTransform));
}

function drawMissedBands(runs, {x, top, bottom}) {
  return runs.map((run, i) => {
    if (i === 0 || !run.missed) return null;
    const half = (run.time_ms - runs[i - 1].time_ms) / (run.missed + 1) / 2;
    const [startX, endX] = [x(runs[i - 1].time_ms + half), x(run.time_ms - half)];
    return makeSvg("rect.missed", {x: startX, y: top, width: endX - startX, height: bottom - top});
  });
}

function drawPercentileBands(runs, {x, y}) {
  return splitSegments(runs).map((segment) => {
    const getEdge = (key) => segment.map((run) => [x(run.time_ms), y(run[key])]);
    const classes = segment.length === 1 ? "single" : "";
    return makeSvg(`path.spread.${classes}`, {d: `${formatPath([...getEdge("high"), ...getEdge("low").reverse()])}Z`});
  });
}

function drawChangePoints(changes, {x, y, left, right, top, bottom}) {
  let labelsEnd = 0;
  return changes.map((change) => {
    const changeX = x(change.time_ms);
    const labelX = Math.min(changeX, right - 22);
    const hasRoom = labelX - 26 > labelsEnd;
    if (hasRoom) labelsEnd = labelX + 26;
    const label = format.change(change.after / change.before) + (change.confirmed ? "" : "?");
    const [startX, endX] = [Math.max(changeX - 24, left), Math.min(changeX + 24, right)];
    const levels = `M${startX},${y(change.before)}H${changeX}V${y(change.after)}H${endX}`;
    return makeSvg(
      `g.step.${change.level}.${change.confirmed ? "" : "suspected"}`,
      makeSvg("line", {x1: changeX, x2: changeX, y1: top, y2: bottom}),
      makeSvg("path", {d: levels}),
      hasRoom && makeSvg("text.middle", {x: labelX, y: top - 6}, label),
    );
  });
}

function describeRun(run) {
  const formatRange = () =>
    `${format.seconds(run.low)} to ${format.seconds(run.high)}, ${format.count(run.samples, "sample")}`;
  const result = isTimed(run) ? [renderTime(run.seconds, run.estimated), ` (${formatRange()})`]
                              : [renderStatus(run), ` ${run.failure}`];
  return [[format.dateTime(run.time_ms), run.revision, run.machine].filter(Boolean).join(" · "), " · ", ...result];
}

// Hovering over a run shows the run's description in `readout`. Clicking a timed run calls `selectRun`.
function drawPointerLayer(runs, {x, left, right, top, bottom}, {selectedRun, selectRun, readout}) {
  const cursor = makeSvg("line.cursor", {y1: top, y2: bottom});
  const showRun = (run) => {
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, runs.includes(run) ? x(run.time_ms) : -10);
    readout.replaceChildren(...describeRun(run));
  };
  const findNearestRun = (event) => {
    const getDistance = (run) => Math.abs(x(run.time_ms) - event.offsetX);
    return runs.reduce((best, run) => (getDistance(run) < getDistance(best) ? run : best));
  };
  showRun(selectedRun);
  return [cursor, makeSvg("rect.pointer", {
    x: left, y: top, width: Math.max(right - left, 0), height: bottom - top,
    onpointermove: (event) => showRun(findNearestRun(event)),
    onpointerleave: () => showRun(selectedRun),
    onclick: (event) => (isTimed(findNearestRun(event)) ? selectRun : showRun)(findNearestRun(event)),
  })];
}

function renderHistoryChart(runs, selectedRun, selectRun) {
  const timed = runs.filter(isTimed);
  if (timed.length === 0) return renderNote("No run in this period has a time.");
  const [first, last] = getExtent(runs.map((run) => run.time_ms));
  const margin = last > first ? 0.015 * (last - first) : DAY_MS;
  const changes = data.changes.filter((change) => change.time_ms > first);
  const levels = changes.flatMap((change) => [change.before, change.after]);
  const readout = makeHtml("p.readout");
  return [
    renderChart({
      title: "Time of each run",
      height: 280,
      xAxis: makeDateAxis([first - margin, last + margin]),
      yAxis: makeLinearAxis(getTimeRange([...timed.flatMap((run) => [run.low, run.high]), ...levels]), format.seconds),
      draw: (frame) => [
        drawMissedBands(runs, frame),
        drawPercentileBands(runs, frame),
        drawRuns(runs, frame, (frame.right - frame.left) / runs.length > 9),
        drawChangePoints(changes, frame),
        drawPointerLayer(runs, frame, {selectedRun, selectRun, readout}),
      ],
    }),
    readout,
    renderLegend({
      median: "median",
      spread: "10th to 90th percentile",
      estimate: timed.some((run) => run.estimated) && "estimated",
      missed: runs.slice(1).some((run) => run.missed) && "missed run",
      cross: timed.length < runs.length && "wrong or failed",
    }),
  ];
}
