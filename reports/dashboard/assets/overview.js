// The overview page: the active alerts, then a table of all series.
"use strict";

const SEVERITIES = ["error", "warning", "note", "good"];

function formatHeadline(rows) {
  const countRows = (level) => rows.filter((row) => row.alerts[0]?.level === level).length;
  const [errorCount, warningCount] = ["error", "warning"].map(countRows);
  if (errorCount) return `${errorCount} of ${rows.length} series need${errorCount === 1 ? "s" : ""} attention`;
  if (warningCount) return `Nothing confirmed, ${warningCount} series to watch`;
  return "All correct, and no new regression";
}

function renderSubtitle(rows, newestRun) {
  const ageDays = Math.floor((Date.now() - newestRun.time_ms) / DAY_MS);
  return makeHtml("p.subtitle",
    `${rows.length} series · latest run ${format.dateTime(newestRun.time_ms)} UTC`,
    newestRun.revision && [" at ", makeHtml("code", newestRun.revision)],
    rows.every((row) => row.recent.length < 5) && " · change detection needs at least five runs",
    ageDays >= 2 && [" ", renderBadge({level: "warning", title: `${ageDays} days ago`})]);
}

function renderAlertList(rows) {
  const alerts = rows.flatMap((row) => row.alerts.map((alert) => ({alert, row})));
  alerts.sort((a, b) => SEVERITIES.indexOf(a.alert.level) - SEVERITIES.indexOf(b.alert.level));
  const renderLink = ({series, page}) =>
    makeHtml("a", {href: page}, makeHtml("b", series.model), ` on ${series.device} · ${format.target(series)}`);
  return alerts.length > 0 && makeHtml("ul.alerts", alerts.map(({alert, row}) => renderAlert(alert, renderLink(row))));
}

function renderSeriesTable(rows, newestRun) {
  const renderTimeCell = ({latest, timed}) => {
    if (!timed) return "–";
    const isCurrent = timed.time_ms === latest.time_ms && newestRun.time_ms - latest.time_ms < DAY_MS / 2;
    const note = isCurrent ? !timed.estimated && `±${format.percent((timed.high - timed.low) / 2 / timed.seconds)}`
                           : format.date(timed.time_ms);
    return [makeHtml(isCurrent ? "b" : "span.muted", renderTime(timed.seconds, timed.estimated)),
      makeHtml("small", note || "estimated")];
  };
  const renderPeerCell = ({timed}) =>
    timed?.best_peer ? [renderSpeedup(timed.best_peer, timed), makeHtml("small", timed.best_peer.name)] : "–";
  const renderDeviceCell = ({series, page}) =>
    [makeHtml("a", {href: page}, series.device), makeHtml("small", format.target(series))];
  const columns = [
    {title: "Device", classes: "name", render: renderDeviceCell},
    {title: "Time", classes: "number.time", render: renderTimeCell},
    {title: "Speed vs peer", classes: "number.versus", render: renderPeerCell},
    {title: "Last 30 runs", classes: "trend", render: (row) => renderSparkline(row.recent, newestRun.time_ms)},
    {title: "Check", classes: "status", render: (row) => renderStatus(row.latest)},
    {title: "Library", classes: "number.wide", render: ({timed}) => formatOrDash(timed?.library_bytes, format.bytes)},
    {title: "Tuning", classes: "number.wide", render: ({latest}) =>
      formatOrDash(latest.tuning_seconds, format.duration)},
    {title: "Alerts", classes: "flags", render: (row) => row.alerts.map(renderBadge)},
  ];
  const groups = [...new Set(rows.map((row) => row.series.model))].map((model) => makeHtml("tbody",
    makeHtml("tr.group", makeHtml("th", {colspan: columns.length, scope: "rowgroup"}, model)),
    rows.filter((row) => row.series.model === model).map((row) => renderBodyRow(columns, row))));
  return makeHtml("section", makeHtml("table.overview", makeHtml("thead", renderHeaderRow(columns)), groups));
}

function renderOverview(rows) {
  if (rows.length === 0) {
    const advice =
      ["Record some with ", makeHtml("code", "tune nightly"), " or ", makeHtml("code", "tune bench --record"), "."];
    return [makeHtml("h1", "No runs are stored yet"), makeHtml("p.subtitle", advice)];
  }
  const newestRun = rows.map((row) => row.latest).reduce((a, b) => (b.time_ms > a.time_ms ? b : a));
  return [makeHtml("h1", formatHeadline(rows)), renderSubtitle(rows, newestRun), renderAlertList(rows),
    renderSeriesTable(rows, newestRun)];
}

document.querySelector("main").replaceChildren(makeHtml("div", renderOverview(data.rows)));
