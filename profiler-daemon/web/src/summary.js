// The line that says how much a profile holds and which time it really covers.

import { byId, el, fill } from "./dom.js";
import { update } from "./state.js";
import { showSpan } from "./time.js";
import { amount, growth, rounded, trend } from "./units.js";

/** @import { JsonSide, Profile } from "./profile.js" */

/** Totals that differ by more than this part of the baseline's may well stand for different amounts of work. */
const NOTABLE_DIFFERENCE = 0.2;

/** @param {JsonSide | undefined} side */
export const coveredBy = (side) => (side?.from && side.to ? { from: side.from, to: side.to } : undefined);

/** @param {Profile | undefined} profile */
export function showSummary(profile) {
  if (!profile?.samples.length) return fill(byId("summary"));
  const { json, unit, total, baseTotal, valueName, count } = profile;
  /** @param {string} figure @param {string} words */
  const fact = (figure, words, className = "") =>
    el("span", {}, el("b", className ? { className } : {}, figure), ` ${words}`);
  const [covered, baseCovered] = [coveredBy(json), coveredBy(json.base)];
  const type = json.types?.find(({ value }) => value === valueName);
  const isCpuTime = type?.timeline_unit === "cores" && unit === "nanoseconds";
  const hasChange = profile.compared && !profile.isNormalized && total > 0 && baseTotal > 0;
  const recorded = json.recorded_seconds ?? json.duration_seconds;
  const ofBase = (json.base?.comments ?? []).filter((comment) => !json.comments.includes(comment));
  const comments = [...json.comments, ...ofBase.map((it) => (it.startsWith("The base ") ? it : `Baseline: ${it}`))];
  fill(
    byId("summary"),
    fact(amount(total, unit), type?.caption ?? valueName.replaceAll("_", " ")),
    isCpuTime && recorded > 0 && fact(rounded(total / 1e9 / recorded), "cores on average"),
    valueName !== "samples" && !type?.snapshot && count > 0 && fact(amount(count, "count"), "samples"),
    hasChange && fact(growth(total, baseTotal), "against the baseline", trend(total - baseTotal)),
    ...(profile.compared ? comparisonNotes(profile) : []),
    covered && el("span", {}, showSpan(covered), baseCovered && ` against ${showSpan(baseCovered)}`),
    ...comments.map((comment) => el("i", {}, comment)),
  );
}

/** What would make a comparison mislead, and the switch to shares. @param {Profile} profile */
function comparisonNotes({ total, baseTotal, unit, isNormalized }) {
  /** @param {string} text */
  const warning = (text) => el("span", { className: "warning", role: "alert" }, text);
  if (baseTotal === 0) return [warning("The baseline has no samples, so everything looks new.")];
  if (total === 0) return [warning("The current side has no samples, so everything looks gone.")];
  const onclick = () => update({ normalize: isNormalized ? "" : "true" });
  const title = "Scale the baseline to the same total";
  const toggle = el("button", { id: "normalize", title, ariaPressed: String(isNormalized), onclick }, "Normalize");
  if (isNormalized) return [toggle, el("span", {}, "Shares: the baseline is scaled to the same total.")];
  const differs = unit !== "bytes" && Math.abs(total / baseTotal - 1) > NOTABLE_DIFFERENCE;
  return [toggle, differs && warning("If the two did different amounts of work, shares are the fair view.")];
}
