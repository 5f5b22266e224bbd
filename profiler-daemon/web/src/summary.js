// The line that says how much a profile holds and which time it really covers.

import { byId, el, fill } from "./dom.js";
import { showSpan } from "./time.js";
import { amount, growth, rounded, trend } from "./units.js";

/** @import { JsonSide, Profile } from "./profile.js" */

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
  const comments = new Set([...json.comments, ...(json.base?.comments ?? [])]);
  fill(
    byId("summary"),
    fact(amount(total, unit), type?.caption ?? valueName.replaceAll("_", " ")),
    isCpuTime && json.duration_seconds > 0 && fact(rounded(total / 1e9 / json.duration_seconds), "cores on average"),
    valueName !== "samples" && !type?.snapshot && count > 0 && fact(amount(count, "count"), "samples"),
    profile.compared && fact(growth(total, baseTotal), "against the baseline", trend(total - baseTotal)),
    covered && el("span", {}, showSpan(covered), baseCovered && ` against ${showSpan(baseCovered)}`),
    ...[...comments].map((comment) => el("i", {}, comment)),
  );
}
