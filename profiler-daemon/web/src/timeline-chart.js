// Draws the timeline: a stack of steps for each series, with its axes and legend.

import { MAX_SERIES, seriesColor } from "./colors.js";
import { el, muted, swatch } from "./dom.js";
import { showSpan, timeTicks } from "./time.js";
import { tooltipRow } from "./tooltip.js";
import { amount, rounded } from "./units.js";

/** @import { Content } from "./dom.js" */
/** @import { ProfileType } from "./types.js" */

/**
 * The answer of `/api/v1/timeline`. A value is null where nothing was recorded.
 * @typedef {{name: string, values: (number | null)[]}} Series
 * @typedef {{time: string, service: string, type: string}} OomKill
 * @typedef {{from: number, to: number, step_seconds: number, unit: string, times: number[], series: Series[],
 *   types: ProfileType[], oom_kills: OomKill[]}} Steps
 */

/** The name under which the daemon sums the series beyond its limit. */
const REST = "__other__";
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** @param {(number | null)[]} values */
const sumOf = (values) => values.reduce((/** @type {number} */ sum, value) => sum + (value ?? 0), 0);

export class Chart {
  /** @param {Steps} steps */
  constructor(steps) {
    const { times, step_seconds } = steps;
    this.steps = steps;
    const largestFirst = steps.series.toSorted((a, b) => sumOf(b.values) - sumOf(a.values));
    const named = largestFirst.filter(({ name }) => name !== REST).slice(0, MAX_SERIES);
    const rest = largestFirst.filter((series) => !named.includes(series));
    /** @type {(Series & {color: string, isRest?: true})[]} */
    this.series = named.map((series, rank) => ({ ...series, color: seriesColor(rank) }));
    if (rest.length > 0) {
      const values = times.map((_, index) => sumOf(rest.map(({ values }) => values[index])));
      this.series.push({ name: "others", values, color: seriesColor(MAX_SERIES), isRest: true });
    }
    this.totals = times.map((_, index) => sumOf(this.series.map(({ values }) => values[index])));
    // A daemon that started a minute ago fills the chart too.
    const first = times.findIndex((_, index) => steps.series.some(({ values }) => values[index] !== null));
    this.isEmpty = first < 0;
    this.from = times[first] ?? steps.from;
    this.to = times.length > 0 ? times[times.length - 1] + step_seconds : steps.to;
  }

  /** How far across the chart a time lies, from 0 to 1. @param {number} time */
  share(time) {
    return Math.min(1, Math.max(0, (time - this.from) / (this.to - this.from)));
  }

  /** @param {number} mostTicks @returns {Content[]} */
  draw(mostTicks) {
    const peak = Math.max(...this.totals) || 1;
    const power = 10 ** Math.floor(Math.log10(peak));
    const level = ([5, 2, 1].find((factor) => factor * power <= peak) ?? 1) * power;
    const top = peak * 1.05;
    /** @param {number} value */
    const levelLine = (value) =>
      el("div", { className: "level", style: `bottom: ${(100 * value) / top}%` }, el("span", {}, this.#format(value)));
    const ticks = timeTicks(this, mostTicks).map(({ time, label }) =>
      el("span", { className: "tick", style: `left: ${100 * this.share(time)}%` }, label),
    );
    return [levelLine(level), levelLine(level * 2 <= top ? level * 2 : level / 2), this.#areas(top), ...ticks];
  }

  /** @param {number} value */
  #format(value) {
    return this.steps.unit === "bytes" ? amount(value, "bytes") : rounded(value);
  }

  /** @param {number} top The value at the chart's upper edge. */
  #areas(top) {
    const { times, step_seconds } = this.steps;
    const svg = document.createElementNS(SVG_NAMESPACE, "svg");
    svg.setAttribute("viewBox", `0 0 ${this.to - this.from} 100`);
    svg.setAttribute("preserveAspectRatio", "none");
    const heights = times.map(() => 0);
    for (const { values, color } of this.series) {
      values.forEach((value, index) => (heights[index] += value ?? 0));
      const outline = times.map((time, at) => `V${100 * (1 - heights[at] / top)}H${time + step_seconds - this.from}`);
      const path = document.createElementNS(SVG_NAMESPACE, "path");
      path.setAttribute("d", `M0 100${outline.join("")}V100Z`);
      path.setAttribute("fill", color);
      // Each area reaches down to the axis, behind those below it.
      svg.prepend(path);
    }
    return svg;
  }

  /** The tooltip of the step that holds `time`. @param {number} time @returns {Content[]} */
  describe(time) {
    const { times, step_seconds, unit } = this.steps;
    const index = Math.max(
      0,
      times.findLastIndex((start) => start <= time),
    );
    const present = this.series.filter(({ values }) => values[index]);
    const rows = present.map(({ name, color, values }) =>
      tooltipRow(el("span", {}, swatch(color), name), this.#format(values[index] ?? 0)),
    );
    const total = tooltipRow(muted(`Total ${unit}`), this.#format(this.totals[index]));
    const heading = el("b", {}, showSpan({ from: times[index], to: times[index] + step_seconds }));
    return [heading, rows.length > 0 ? el("table", {}, ...rows, total) : muted("Nothing was sampled.")];
  }
}
