// Sums over a whole profile: by function, and by binary that lacks names.

import { responsibleAt } from "./blame.js";

/** @import { Binary, Func, Profile } from "./profile.js" */

/** These stand for themselves even in a profile that lacks them. */
// prettier-ignore
const MARKERS = ["[unknown]", "[truncated]", "[shortened]", "[kernel]", "[vdso]", "[stub]", "[sleeping]",
  "[uninterruptible]", "[runnable]", "[inherited]", "[unattributed]", "[before profiling]"];

/** @typedef {{self: number, total: number, baseSelf: number, baseTotal: number}} Cost */
/** @typedef {Cost & {func: Func}} FunctionCost */

/**
 * A function counts once in a stack, however often it recurs. A wait is the self cost of the function that waited.
 * @param {Profile} profile
 * @returns {FunctionCost[]}
 */
export function functionCosts(profile) {
  const rows = [...profile.functions.values()].map((func) => ({ func, self: 0, total: 0, baseSelf: 0, baseTotal: 0 }));
  const lastSample = new Int32Array(rows.length).fill(-1);
  profile.samples.forEach((sample, index) => {
    const stack = profile.framesOf(sample);
    for (const { func } of stack) {
      if (lastSample[func.id] === index) continue;
      lastSample[func.id] = index;
      rows[func.id].total += sample.value;
      rows[func.id].baseTotal += sample.base;
    }
    const own = stack[stack[0]?.kind === "wait" ? responsibleAt(stack) : 0];
    if (!own) return;
    rows[own.func.id].self += sample.value;
    rows[own.func.id].baseSelf += sample.base;
  });
  return rows.filter((row) => row.total + row.baseTotal > 0);
}

/** The cost of the stacks with an unnamed frame in each binary, largest first. @param {Profile} profile */
export function unnamedCosts(profile) {
  const unnamed = new Set(profile.frames.filter((_, index) => profile.json.frames[index].unnamed));
  /** @type {Map<Binary | undefined, {binary?: Binary, self: number, total: number}>} */
  const rows = new Map();
  for (const sample of profile.samples.filter(({ value }) => value > 0)) {
    const frames = profile.framesOf(sample);
    for (const binary of new Set(frames.filter((frame) => unnamed.has(frame)).map((frame) => frame.binary))) {
      const row = rows.get(binary) ?? { binary, self: 0, total: 0 };
      row.total += sample.value;
      if (unnamed.has(frames[0]) && frames[0].binary === binary) row.self += sample.value;
      rows.set(binary, row);
    }
  }
  return [...rows.values()].sort((a, b) => b.self - a.self || b.total - a.total);
}

/**
 * The functions whose names hold `text`, as it stands or as a regular expression: `operator[]` and `^(read|write)$`
 * both do what is meant. Case matters only when `text` has a capital. A whole name and a marker in brackets are never
 * taken for an expression: `operator|` and `[unknown]` would match almost all.
 * @param {Profile} profile
 * @param {string} text
 */
export function searchFunctions(profile, text) {
  const ignoresCase = text === text.toLowerCase();
  const funcs = [...profile.functions.values()];
  const isName =
    MARKERS.includes(text) || funcs.some(({ name }) => name === text || (text.endsWith("|") && name.includes(text)));
  /** @type {RegExp | undefined} */
  let regex;
  try {
    regex = isName ? undefined : new RegExp(text, ignoresCase ? "i" : "");
  } catch {
    regex = undefined;
  }
  /** @param {Func} func */
  const matches = ({ name }) => (ignoresCase ? name.toLowerCase() : name).includes(text) || regex?.test(name);
  return new Set(funcs.filter(matches));
}
