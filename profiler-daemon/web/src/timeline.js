// The timeline's panel, on which ranges are dragged, moved and resized.

import { byId, el, fill, muted, offer, swatch, typedById } from "./dom.js";
import { marksFor } from "./marks.js";
import { memo } from "./memo.js";
import { chosenSpan, spanChanges, zoomedOut } from "./ranges.js";
import { withMatcher } from "./selector.js";
import { DEFAULT_SINCE, state, update } from "./state.js";
import { Chart, GAP_COLOR } from "./timeline-chart.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { profileTypes } from "./types.js";
import { amount } from "./units.js";

/** @import { Change } from "./marks.js" */
/** @import { Side } from "./ranges.js" */
/** @import { Span } from "./time.js" */
/** @import { Steps } from "./timeline-chart.js" */

/** @type {Side[]} */
const SIDES = ["baseline", "current"];
const PIXELS_A_TICK = 110;

export class Timeline {
  /** @type {Chart | undefined} */
  #chart;
  #plot = byId("plot");
  #type = typedById("type", HTMLSelectElement);
  #group = typedById("group", HTMLSelectElement);
  #bands = { baseline: newBand("baseline"), current: newBand("current") };
  /** @type {{side: Side, spanAt: (time: number) => Span} | undefined} */
  #drag;
  #draw = memo(this.#redraw.bind(this));

  constructor() {
    const plot = this.#plot;
    plot.onpointerdown = (event) => this.#startDrag(event);
    plot.onpointermove = (event) => {
      const time = this.#timeAt(event);
      if (this.#drag) this.#place(this.#drag.side, this.#drag.spanAt(time));
      else if (this.#chart) showTooltip(event.clientX, event.clientY, this.#chart.describe(time));
    };
    plot.onpointerup = (event) => {
      const drag = this.#drag;
      this.#drag = undefined;
      if (drag) update(spanChanges(drag.side, drag.spanAt(this.#timeAt(event))));
    };
    plot.onpointercancel = () => {
      this.#drag = undefined;
      this.#placeBands();
    };
    plot.onpointerleave = hideTooltip;
    plot.onkeydown = (event) => this.#onKey(event);
    this.#type.onchange = () => update({ type: this.#type.value, value: "" });
    this.#group.onchange = () => update({ group: this.#group.value });
    byId("narrow").onclick = () => update({ since: state.from, until: state.to, from: "", to: "" });
    byId("widen").onclick = () => update(zoomedOut());
  }

  /**
   * @param {Steps | undefined} steps
   * @param {Error | undefined} error
   * @param {string[]} labelNames
   * @param {Change[] | undefined} changes
   */
  show(steps, error, labelNames, changes) {
    const options = profileTypes.map(({ name, title }, index) => el("option", { value: index ? name : "" }, title));
    if (this.#type.length !== options.length) fill(this.#type, ...options);
    this.#type.value = state.type === profileTypes[0]?.name ? "" : state.type;
    offer(this.#group, labelNames, state.group);
    this.#draw(steps, error, changes);
    this.#placeBands();
    byId("narrow").hidden = !chosenSpan("current");
    byId("widen").hidden = !steps;
    const hint = state.base_from ? "Drag for the current range, Shift-drag for the baseline" : "Drag to pick a range";
    byId("timeline-hint").textContent = this.#chart ? hint : "";
  }

  /** @param {Steps | undefined} steps @param {Error | undefined} error @param {Change[] | undefined} changes */
  #redraw(steps, error, changes) {
    // A daemon that started a minute ago fills the first chart. A range that the user asked for is shown whole.
    const chart = steps && new Chart(steps, state.since === DEFAULT_SINCE);
    this.#chart = chart?.isEmpty ? undefined : chart;
    if (!this.#chart) {
      fill(byId("series"));
      return fill(this.#plot, el("p", {}, error?.message ?? (steps && "Nothing was recorded in this time.")));
    }
    const mostTicks = this.#plot.clientWidth / PIXELS_A_TICK || 8;
    const marks = marksFor(this.#chart, changes ?? []);
    fill(this.#plot, ...this.#chart.draw(mostTicks), this.#bands.baseline, this.#bands.current, ...marks);
    const entries = this.#chart.series.map(({ name, color, isRest }) => {
      if (isRest) return el("span", {}, swatch(color), name);
      const onclick = () =>
        update({ match: withMatcher(state.match, { name: state.group, operator: "=", value: name }) });
      return el(
        "button",
        { className: "plain clip", title: `Show only ${name || "none"}`, onclick },
        swatch(color),
        name || "none",
      );
    });
    const gaps = this.#chart.gaps.length > 0 && el("span", { className: "muted" }, swatch(GAP_COLOR), "not recorded");
    fill(byId("series"), muted(this.#chart.steps.unit), ...entries, gaps);
  }

  #placeBands() {
    for (const side of SIDES) if (side !== this.#drag?.side) this.#place(side, chosenSpan(side));
  }

  /** @param {Side} side @param {Span | undefined} span */
  #place(side, span) {
    const band = this.#bands[side];
    const [left, right] = span && this.#chart ? [this.#chart.share(span.from), this.#chart.share(span.to)] : [0, 0];
    band.hidden = left === right;
    Object.assign(band.style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
    const name = side === "baseline" ? "Baseline " : state.base_from && "Current ";
    if (span) fill(band.children[0], name + amount(span.to - span.from, "seconds"));
  }

  /** @param {PointerEvent} event */
  #timeAt({ clientX }) {
    const { left, width } = this.#plot.getBoundingClientRect();
    const { from, to } = this.#chart ?? { from: 0, to: 0 };
    return from + Math.min(0.9999, Math.max(0, (clientX - left) / width)) * (to - from);
  }

  /** @param {PointerEvent} event */
  #startDrag(event) {
    if (!this.#chart || event.button !== 0 || !(event.target instanceof Element)) return;
    const { from: origin, steps } = this.#chart;
    const step = steps.step_seconds;
    const start = this.#timeAt(event);
    const grip = event.target.getAttribute("data-grip");
    const isBaseline = grip ? this.#bands.baseline.contains(event.target) : event.shiftKey;
    const side = isBaseline ? "baseline" : "current";
    const held = grip ? chosenSpan(side) : undefined;
    const anchor = !held ? start : grip === "from" ? held.to - step / 2 : held.from + step / 2;
    /** @param {number} time */
    const stepStart = (time) => origin + Math.floor((time - origin) / step) * step;
    /** @param {number} time */
    const spanAt = (time) => {
      const shift = Math.round((time - start) / step) * step;
      if (held && grip === "both") return { from: held.from + shift, to: held.to + shift };
      return { from: stepStart(Math.min(anchor, time)), to: stepStart(Math.max(anchor, time)) + step };
    };
    this.#drag = { side, spanAt };
    this.#plot.setPointerCapture(event.pointerId);
    this.#place(side, spanAt(start));
    hideTooltip();
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const sign = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!sign || !this.#chart || event.altKey) return;
    event.preventDefault();
    const { from, to, steps } = this.#chart;
    const stride = Math.ceil((to - from) / 40 / steps.step_seconds) * steps.step_seconds;
    const span = chosenSpan("current");
    if (!span) return update(spanChanges("current", { from: to - stride, to }));
    const start = span.from + sign * stride;
    const moved = { from: start, to: event.shiftKey ? span.to : span.to + sign * stride };
    if (moved.from < moved.to && moved.to > from && moved.from < to) update(spanChanges("current", moved), "replace");
  }
}

/** Its label moves it, and its edges resize it. @param {Side} side */
function newBand(side) {
  const grips = ["both", "from", "to"].map((grip) => {
    const element = el("div");
    element.dataset.grip = grip;
    return element;
  });
  return el("div", { className: `band ${side}` }, ...grips);
}
