// Watch: the last minutes of the server, and what it serves.

import { chart } from "../parts/chart.js";
import { badge, div, facts, h, hint, listOf, panel, put, table } from "../parts/dom.js";
import { failure } from "../parts/states.js";
import { count, plural, short, text } from "../parts/words.js";

const REFRESH_MS = 2_000;
// In intervals: the figures for "now" span 10 s, and a point of recall, which has few samples, 30 s.
const LATELY = 5,
  RECALL_WINDOW = 15;

const sum = (values) => values.reduce((total, it) => total + it, 0);

export function watch(index) {
  const figures = div("stack", hint("Loading the figures. Wait a moment…"));
  const about = div("stack");
  let timer,
    described,
    isOpen = true;

  async function refresh() {
    try {
      // A hidden tab asks for nothing, and so costs the server nothing.
      if (!document.hidden) {
        const [recent] = await Promise.all([index.call("GetStatistics"), index.refresh()]);
        put(figures, charts(recent));
        // Only on a change, so that text in it can be selected.
        const now = JSON.stringify([factsOf(index.info), recent.shardServers]);
        if (described !== now) put(about, description(index.info, recent.shardServers));
        described = now;
      }
    } catch (error) {
      if (isOpen) put(figures, failure(error), hint("The console keeps trying."));
    }
    if (isOpen) timer = setTimeout(refresh, REFRESH_MS);
  }

  refresh();
  const close = () => {
    isOpen = false;
    clearTimeout(timer);
  };
  return { element: div("stack", figures, about), close };
}

function charts({ interval, calls, errors, median, p99, recallSum, recallSamples, workers }) {
  const seconds = interval * calls.length;
  const rate = (counts) => counts.map((it) => it / interval);
  const milliseconds = (times) => times.map((it, at) => (calls[at] ? 1e3 * it : null));
  const last = calls.findLastIndex(Boolean),
    samples = sum(recallSamples);
  const latest = (times) => short(1e3 * times[last]);
  const recall = recallSamples.map((_, at) => {
    const within = (values) => sum(values.slice(Math.max(at + 1 - RECALL_WINDOW, 0), at + 1));
    return within(recallSamples) ? within(recallSum) / within(recallSamples) : null;
  });
  const lowest = Math.min(0.8, ...recall.filter((it) => it !== null));
  return [
    hint(
      `The calls to all indexes of this server, which has ${plural(workers, "worker")}. `,
      last < 0 && "There have been none lately. Ask a query under Explore to see some.",
    ),
    div(
      "charts",
      chart({
        title: "Calls a second",
        now: `${short(sum(calls.slice(-LATELY)) / (LATELY * interval))} now`,
        seconds,
        lines: [["Calls", rate(calls)]],
      }),
      chart({
        title: "Latency in ms",
        now: last < 0 ? "No calls" : `${latest(median)} median, ${latest(p99)} p99`,
        seconds,
        lines: [
          ["Median", milliseconds(median)],
          ["99th percentile", milliseconds(p99)],
        ],
      }),
      chart({
        title: "Errors a second",
        now: `${count(sum(errors))} of ${plural(sum(calls), "call")}`,
        seconds,
        lines: [["Errors", rate(errors)]],
      }),
      chart({
        title: "Live recall",
        now: samples
          ? `${(sum(recallSum) / samples).toFixed(3)} on ${plural(samples, "sample")}`
          : "No queries sampled yet",
        seconds,
        lines: [["Recall", recall]],
        range: [Math.floor(lowest * 10) / 10, 1],
      }),
    ),
  ];
}

const factsOf = (info) => [
  ["Version", info.version],
  ["Built", new Date(info.created).toLocaleString()],
  ["Source", info.source],
  ["Items", count(info.count)],
  ["Dimensions", count(info.dimensions)],
  ["Metric", info.metric],
  ["Users", count(info.users)],
  ["Aliases", count(info.aliases)],
  ["Search", info.kind === "flat" ? "exact scans" : `approximate, for recall ${info.recallTarget}`],
  ["Engine", info.engine],
  ["Shards", count(info.shards)],
  ["Pending changes", info.live ? count(info.changes) : "none: it is not live"],
];

function description(info, servers) {
  const rows = servers?.map(({ shard = 0, address, version, fault }) => {
    const state = fault ? [badge("down"), " ", fault] : `Serves ${version}`;
    const cells = [h("th", { scope: "row" }, shard), h("td", {}, address), h("td", {}, state)];
    return h("tr", { class: fault && "differs" }, cells);
  });
  const notes = info.notes && listOf(info.notes.map(text));
  return [
    panel("The index", facts(factsOf(info))),
    rows && panel("Shard servers", table("Shard servers", ["Shard", "Address", "State"], rows)),
    panel("The build's notes", notes ?? hint("The builder had nothing to report.")),
  ];
}
