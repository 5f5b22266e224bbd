// Which function answers for a wait or a change. `src/profile/top` computes the same, and gives the reasons.

import { LIBRARY_ROLE } from "./profile.js";
import { labelOf } from "./selector.js";

/** @import { FunctionCost } from "./costs.js" */
/** @import { Frame, Func, Profile } from "./profile.js" */

/** The index of the innermost frame among those nearest to the program. @param {Frame[]} stack Leaf first. */
export function responsibleAt(stack) {
  // A root is an entry point, or in folded stacks the process's name, so it counts as a library at most.
  const roles = stack.map(({ role, managed }, at) =>
    at === stack.length - 1 && !managed ? Math.min(role, LIBRARY_ROLE) : role,
  );
  return roles.reduce((best, role, at) => (role > roles[best] ? at : best), 0);
}

/** From -1 for a cost that has gone, to 1 for one that is new. @param {{total: number, baseTotal: number}} cost */
const growthOf = ({ total, baseTotal }) => (total - baseTotal) / Math.max(total, baseTotal, 1);

/** The change that is due to each function. @param {Profile} profile @param {FunctionCost[]} costs */
function blames(profile, costs) {
  const growths = new Map(costs.map((cost) => [cost.func, growthOf(cost)]));
  const overall = growthOf(profile);
  /** @param {Func} func */
  const growth = (func) => growths.get(func) ?? 0;
  /** @param {Func} func */
  const excess = (func) => Math.min(Math.abs(growth(func) - overall), Math.abs(growth(func)));
  /** @type {Map<Func, number>} */
  const blamed = new Map();
  /** @param {Func} func @param {number} change */
  const add = (func, change) => blamed.set(func, (blamed.get(func) ?? 0) + change);
  for (const sample of profile.samples) {
    const stack = profile.framesOf(sample);
    const [own, ...callers] = stack.slice(responsibleAt(stack));
    if (!own) continue;
    const change = sample.value - sample.base;
    add(own.func, change);
    /** @type {Func | undefined} */
    let caller;
    for (const { func, role } of own.managed ? callers : callers.slice(0, -1)) {
      if (role === own.role && func !== own.func && excess(func) > (caller ? excess(caller) : 0)) caller = func;
    }
    if (caller) add(caller, change * (Math.abs(growth(caller)) > Math.abs(growth(own.func)) ? 1 : excess(caller)));
  }
  return blamed;
}

/**
 * The functions that wait in the program's code or a library's, and not in a runtime's idle threads.
 * @param {Profile} profile
 */
function waitingForTheProgram(profile) {
  const waits = profile.samples.flatMap((sample) => {
    const stack = profile.framesOf(sample);
    return stack[0]?.kind === "wait" ? [{ ...stack[responsibleAt(stack)], comm: labelOf(sample.labels, "comm") }] : [];
  });
  const managedProcesses = new Set(waits.filter(({ managed }) => managed).map(({ comm }) => comm));
  const own = waits.filter(({ isOwn, managed, comm }) => isOwn && (managed || !managedProcesses.has(comm)));
  return new Set(own.map(({ func }) => func));
}

/**
 * The rows in the order that no column gives: from the largest growth down to the largest fall, or first the waits of
 * the program's own code.
 * @param {Profile} profile
 * @param {FunctionCost[]} costs
 * @returns {FunctionCost[] | undefined} Nothing if that is the order by self cost.
 */
export function causesFirst(profile, costs) {
  if (profile.compared) {
    const blamed = blames(profile, costs);
    /** @param {FunctionCost} row */
    const weight = ({ func, self, baseSelf }) => {
      const [change, blame] = [self - baseSelf, blamed.get(func) ?? 0];
      return Math.abs(blame) > Math.abs(change) ? blame : change;
    };
    return costs.toSorted((a, b) => weight(b) - weight(a) || b.self - a.self || b.total - a.total);
  }
  if (!profile.frames.some(({ kind }) => kind === "wait")) return undefined;
  const waiting = waitingForTheProgram(profile);
  return costs.toSorted((a, b) => +waiting.has(b.func) - +waiting.has(a.func) || b.self - a.self || b.total - a.total);
}
