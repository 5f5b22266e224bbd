// The two ranges that can be chosen, current and baseline, and how they enter the state.

import { LAST_ROUND, state, update } from "./state.js";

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
 * Starts with the stretch before the selection as the baseline, or with no selection, with the two halves of the data.
 * @param {Span | undefined} covered
 */
export function toggleCompare(covered) {
  const selected = chosenSpan("current") ?? (state.from === LAST_ROUND ? covered : undefined);
  if (state.base_from) {
    update({ base_from: "", base_to: "", base_match: "", sort: "" });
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
