// The marks on the timeline: kills for memory, and changes. Each opens the profile that explains it.

import { el } from "./dom.js";
import { shorterNames } from "./names.js";
import { withMatcher } from "./selector.js";
import { state, update } from "./state.js";
import { amount, rounded } from "./units.js";

/** @import { State } from "./state.js" */
/** @import { Chart, OomKill } from "./timeline-chart.js" */

/**
 * An entry of `/api/v1/changes`.
 * @typedef {{service: string, function: string, time: number, before: number, after: number, unit: string,
 *   new_build: boolean, base_from: number, base_to: number, from: number, to: number}} Change
 */

const MAX_CHANGE_MARKS = 12;
/** Changes that are nearer than this share of the chart would cover each other, so they take turns among the rows. */
const MARK_WIDTH = 0.1;
const MARK_ROWS = 3;

/** @param {Chart} chart @param {Change[]} changes The largest first. */
export function marksFor(chart, changes) {
  const shown = changes.slice(0, MAX_CHANGE_MARKS);
  const ofChanges = shown.map((change, rank) => {
    const isNear = (/** @type {Change} */ { time }) =>
      Math.abs(chart.share(time) - chart.share(change.time)) < MARK_WIDTH;
    return changeMark(chart, change, shown.slice(0, rank).filter(isNear).length % MARK_ROWS);
  });
  return [...ofChanges.reverse(), ...chart.steps.oom_kills.map((kill) => killMark(chart, kill))];
}

/** @param {string} text @param {string} title @param {number} share @param {number} row @param {Partial<State>} view */
function newMark(text, title, share, row, view) {
  return el(
    "button",
    {
      className: "mark",
      title,
      ariaLabel: title,
      style: `left: ${100 * share}%; --row: ${row}; --share: ${share}`,
      // The plot would start a drag.
      onpointerdown: (/** @type {PointerEvent} */ event) => event.stopPropagation(),
      onclick: () => update(view),
    },
    el("span", { className: "clip" }, text),
  );
}

/** @param {Chart} chart @param {OomKill} kill */
function killMark(chart, { time, service, type }) {
  const match = withMatcher("", { name: "oom_kill", operator: "=", value: time });
  const view = { type, value: "", match, from: time, to: time, base_from: "", base_to: "" };
  return newMark("OOM", `${service} was killed for lack of memory`, chart.share(Date.parse(time) / 1000), 0, view);
}

/** @param {Chart} chart @param {Change} change @param {number} row */
function changeMark(chart, change, row) {
  const { service, function: name, before, after, unit, new_build } = change;
  const figures =
    unit === "bytes"
      ? `${amount(before, unit)} to ${amount(after, unit)}`
      : `${rounded(before)} to ${rounded(after)} ${unit}`;
  const title = `In ${service}, ${name} grew from ${figures}${new_build ? " with a new build" : ""}`;
  const [base_from, base_to, from, to] = [change.base_from, change.base_to, change.from, change.to].map(String);
  const match = withMatcher(state.match, { name: "service", operator: "=", value: service });
  const view = { match, base_from, base_to, from, to, base_match: "", sort: "", func: "", zoom: "", callers_zoom: "" };
  return newMark(`▲ ${shorterNames(name).at(-1)}`, title, chart.share(change.time), row, view);
}
