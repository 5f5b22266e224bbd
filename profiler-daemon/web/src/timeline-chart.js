// Draws the timeline: a stack of steps for each series, with its axes and legend.

import { MAX_SERIES, seriesColor } from "./colors.js";
import { el, muted, swatch } from "./dom.js";
import { showSpan, timeTicks } from "./time.js";
import { tooltipRow } from "./tooltip.js";
import { amount, rounded } from "./units.js";

/** @import { Content } from "./dom.js" */
/** @import { Span } from "./time.js" */
/** @import { ProfileType } from "./types.js" */

/**
 * The answer of `/api/v1/timeline`. A value is null where nothing was recorded.
 * @typedef {{name: string, values: (number | null)[]}} Series
 * @typedef {{time: string, service: string, type: string}} OomKill
 * @typedef {{from: number, to: number, step_seconds: number, unit: string, times: number[],
 *   recorded_seconds: number[], series: Series[], types: ProfileType[], oom_kills: OomKill[]}} Steps
 */

/** The name under which the daemon sums the series beyond its limit. */
const REST = "__other__";
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
export const GAP_COLOR = "color-mix(in srgb, var(--muted) 16%, transparent)";
/** The narrowest bar, as a share of the chart. */
const THINNEST_BAR = 1 / 500;
/** How long a round may wait for its names. */
const NAMING_SECONDS = 10;
/** A step with this share recorded is drawn whole. */
const WHOLE_STEP = 0.98;

/** @param {(number | null)[]} values */
const sumOf = (values) => values.reduce((/** @type {number} */ sum, value) => sum + (value ?? 0), 0);

export class Chart {
  /** @param {Steps} steps @param {boolean} startsAtData Whether to leave out the steps before the first recording. */
  constructor(steps, startsAtData) {
    const { times, step_seconds, recorded_seconds } = steps;
    this.steps = steps;
    // A value is a mean over the time that was recorded, so it weighs as much as that time.
    const weightOf = (/** @type {Series} */ { values }) =>
      sumOf(values.map((it, at) => (it ?? 0) * recorded_seconds[at]));
    const largestFirst = steps.series.toSorted((a, b) => weightOf(b) - weightOf(a));
    const named = largestFirst.filter(({ name }) => name !== REST).slice(0, MAX_SERIES);
    const rest = largestFirst.filter((series) => !named.includes(series));
    /** @type {(Series & {color: string, isRest?: true})[]} */
    this.series = named.map((series, rank) => ({ ...series, color: seriesColor(rank) }));
    if (rest.length > 0) {
      const values = times.map((_, index) => sumOf(rest.map(({ values }) => values[index])));
      this.series.push({ name: "others", values, color: seriesColor(MAX_SERIES), isRest: true });
    }
    this.totals = times.map((_, index) => sumOf(this.series.map(({ values }) => values[index])));
    const first = recorded_seconds.findIndex((seconds) => seconds > 0);
    this.isEmpty = first < 0;
    this.from = (startsAtData && times[first]) || steps.from;
    this.to = times.length > 0 ? times[times.length - 1] + step_seconds : steps.to;
    this.bars = times.flatMap((_, index) => (recorded_seconds[index] > 0 ? [this.#bar(index)] : []));
    const ends = [this.from, ...this.bars.map(({ to }) => to)];
    const between = ends.map((from, index) => ({ from, to: this.bars[index]?.from ?? this.to }));
    // The round under way is not stored yet, and is no gap.
    const settled = Date.now() / 1000 - Math.min(step_seconds, 60) - NAMING_SECONDS;
    this.gaps = between.filter(({ from, to }) => from < Math.min(to, settled));
  }

  /** It is as wide as the time that was recorded, so that its area is the step's total. @param {number} index */
  #bar(index) {
    const { times, step_seconds, recorded_seconds } = this.steps;
    const seconds = Math.max(recorded_seconds[index], THINNEST_BAR * (this.to - this.from));
    const width = seconds < WHOLE_STEP * step_seconds ? seconds : step_seconds;
    const beginsRecording = !recorded_seconds[index - 1] && recorded_seconds[index + 1] > 0;
    const from = times[index] + (beginsRecording ? step_seconds - width : 0);
    return { index, from, to: from + width };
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
    const svg = document.createElementNS(SVG_NAMESPACE, "svg");
    svg.setAttribute("viewBox", `0 0 ${this.to - this.from} 100`);
    svg.setAttribute("preserveAspectRatio", "none");
    /** @param {Span} span @param {number} share Of the chart's height. */
    const box = ({ from, to }, share) => `M${from - this.from} 100V${100 * (1 - share)}H${to - this.from}V100Z`;
    /** Each area reaches down to the axis, behind those before it. @param {string[]} boxes @param {string} color */
    const addArea = (boxes, color) => {
      const path = document.createElementNS(SVG_NAMESPACE, "path");
      path.setAttribute("d", boxes.join(""));
      path.style.fill = color;
      svg.prepend(path);
    };
    const heights = this.steps.times.map(() => 0);
    for (const { values, color } of this.series) {
      values.forEach((value, index) => (heights[index] += value ?? 0));
      addArea(
        this.bars.map((bar) => box(bar, heights[bar.index] / top)),
        color,
      );
    }
    addArea(
      this.gaps.map((gap) => box(gap, 1)),
      GAP_COLOR,
    );
    return svg;
  }

  /** The tooltip of the step that holds `time`. @param {number} time @returns {Content[]} */
  describe(time) {
    const { times, step_seconds, recorded_seconds, unit } = this.steps;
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
    const recorded = recorded_seconds[index];
    if (recorded === 0) return [heading, muted("The history has nothing for this time.")];
    const part =
      recorded < WHOLE_STEP * step_seconds && muted(`The mean over the ${amount(recorded, "seconds")} recorded.`);
    return [heading, rows.length > 0 ? el("table", {}, ...rows, total) : muted("Nothing to sample. "), part];
  }
}
