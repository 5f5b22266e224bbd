// The timeline's range and the two that can be chosen on it, current and baseline, and how they enter the state.

import { LAST_ROUND, state, update } from "./state.js";
import { ago, secondsOf } from "./time.js";

/** @import { Span } from "./time.js" */

/** @typedef {"current" | "baseline"} Side */

/** @param {Side} side @param {Span} span */
export function spanChanges(side, span) {
  const [from, to] = [String(Math.floor(span.from)), String(Math.ceil(span.to))];
  return side === "current" ? { from, to } : { base_from: from, base_to: to };
}

/** The side's range, if it is a fixed one. @param {Side} side @returns {Span | undefined} */
export function chosenSpan(side) {
  const [from, to] = (side === "current" ? [state.from, state.to] : [state.base_from, state.base_to]).map(Number);
  return from > 0 && to > from ? { from, to } : undefined;
}

/**
 * A timeline that moves with the clock leaves the chosen ranges behind, as in a link that is opened later. These are
 * then fixed ends that show them.
 */
export function timelineAroundChosen(now = Date.now() / 1000) {
  const [from, to] = [secondsOf(state.since, now), secondsOf(state.until, now)];
  const [length, current] = [Math.round(to - from), chosenSpan("current")];
  // A chosen range is made of whole steps, so it may start a little before the timeline.
  const isShown = current && current.to > from && current.from >= from - Math.max(60, length / 20);
  if (!current || isShown || !state.since.startsWith("now")) return undefined;
  const baseline = chosenSpan("baseline") ?? current;
  const both = { from: Math.min(current.from, baseline.from), to: Math.max(current.to, baseline.to) };
  const shown = both.to - both.from <= length ? both : current;
  const margin = Math.ceil(Math.max(length - (shown.to - shown.from), length / 10) / 2);
  return { since: String(shown.from - margin), until: String(shown.to + margin) };
}

/** A timeline three times as long, around the present one as far as the past allows. */
export function zoomedOut(now = Date.now() / 1000) {
  const [from, to] = [secondsOf(state.since, now), secondsOf(state.until, now)];
  const length = Math.max(1, Math.round(to - from));
  if (to + length >= now) return { since: ago(Math.min(3 * length, Math.floor(now))), until: "now" };
  return { since: String(Math.max(1, Math.floor(from - length))), until: String(Math.ceil(to + length)) };
}

/**
 * Starts with the stretch before the selection as the baseline, or with no selection, with the two halves of the data.
 * @param {Span | undefined} covered
 */
export function toggleCompare(covered) {
  const selected = chosenSpan("current") ?? (state.from === LAST_ROUND ? covered : undefined);
  if (state.base_from) {
    update({ base_from: "", base_to: "", base_match: "", normalize: "", sort: "" });
  } else if (selected) {
    const before = { from: 2 * selected.from - selected.to, to: selected.from };
    update({ ...spanChanges("current", selected), ...spanChanges("baseline", before), sort: "" });
  } else if (covered) {
    const middle = Math.round((covered.from + covered.to) / 2);
    const [earlier, later] = [
      { ...covered, to: middle },
      { ...covered, from: middle },
    ];
    update({ ...spanChanges("current", later), ...spanChanges("baseline", earlier), sort: "" });
  }
}
