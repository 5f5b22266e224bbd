// The flame graphs and the table beside them, with search and the bar that names what is in focus.

import { KINDS, changeColor, isDark, kindColor } from "./colors.js";
import { functionCosts, searchFunctions } from "./costs.js";
import { button, byId, el, fill, muted, offer, onPress, press, swatch, typedById } from "./dom.js";
import { Flame } from "./flame.js";
import { memo } from "./memo.js";
import { state, update } from "./state.js";
import { TopTable } from "./table.js";
import { callersAndCallees, nodeAt, outermost, pathKey, wholeTree } from "./tree.js";
import { amount, growth, percent, signed, trend } from "./units.js";

/** @import { Func, Profile } from "./profile.js" */
/** @import { CallNode } from "./tree.js" */

const UNZOOMED = { zoom: "", callers_zoom: "" };

/** @param {Func} func */
const inspect = (func) => update({ func: func.key, ...UNZOOMED });

export const invert = () => update({ direction: state.direction ? "" : "up", func: "", ...UNZOOMED });

/** Undoes one narrowing of the view. */
export function stepBack() {
  if (state.zoom || state.callers_zoom) update(UNZOOMED);
  else if (state.func) update({ func: "" });
  else update({ search: "" });
}

export class Workspace {
  #flame = new Flame(byId("flame"), {
    upward: false,
    onZoom: (node) => update({ zoom: pathKey(node) }),
    onInspect: inspect,
  });
  #callers = new Flame(byId("callers"), {
    upward: true,
    onZoom: (node) => update({ callers_zoom: pathKey(node) }),
    onInspect: inspect,
  });
  #table = new TopTable((func) => [this.#flame, this.#callers].forEach((flame) => flame.mark(func)), inspect);
  #search = typedById("search", HTMLInputElement);
  #split = typedById("root", HTMLSelectElement);
  #value = typedById("value", HTMLSelectElement);
  /** @type {CallNode[]} Where the search matches. */
  #hits = [];

  #wholeTree = memo(wholeTree);
  #callersAndCallees = memo(callersAndCallees);
  #costs = memo(functionCosts);
  #matches = memo(searchFunctions);
  #outermost = memo(outermost);
  #showTable = memo(this.#table.show.bind(this.#table));
  #showChoices = memo((/** @type {Profile} */ profile, /** @type {string} */ split) => {
    const names = profile.labelNames();
    offer(this.#split, ["nothing", ...names], names.includes(split) ? split : "nothing");
    const valueNames = profile.valueTypes.map(({ name }) => name);
    offer(this.#value, valueNames, profile.valueName);
    this.#value.hidden = valueNames.length < 2;
  });
  #showLegend = memo(showLegend);

  constructor() {
    this.#search.oninput = () => update({ search: this.#search.value }, "replace");
    this.#search.onkeydown = (event) => {
      if (event.key !== "Enter" || this.#hits.length === 0) return;
      const at = this.#hits.findIndex((hit) => pathKey(hit) === state.zoom);
      const next = event.shiftKey ? Math.max(at, 0) - 1 : (at + 1) % this.#hits.length;
      update({ zoom: pathKey(this.#hits.at(next) ?? this.#hits[0]) });
    };
    this.#split.onchange = () => update({ split: this.#split.value, func: "", ...UNZOOMED });
    this.#value.onchange = () => update({ value: this.#value.value });
    byId("frames").onclick = () => update({ frames: state.frames ? "" : "user", func: "", ...UNZOOMED });
    onPress(byId("direction"), (direction) => update({ direction, func: "", ...UNZOOMED }));
  }

  /** @param {Profile} profile */
  show(profile) {
    const dark = isDark();
    const costs = this.#costs(profile);
    const func = state.func ? costs.find(({ func }) => func.key === state.func)?.func : undefined;
    const around = func && this.#callersAndCallees(profile, func);
    const root = around?.callees ?? this.#wholeTree(profile, state.split, state.direction === "up");
    const zoomed = nodeAt(root, state.zoom);
    const matches = state.search ? this.#matches(profile, state.search) : undefined;
    this.#hits = matches ? this.#outermost(root, matches) : [];

    if (this.#search.value !== state.search) this.#search.value = state.search;
    this.#showChoices(profile, state.split);
    press(byId("direction"), func ? "neither" : state.direction);
    byId("frames").ariaPressed = String(state.frames === "user");
    showMatched(profile, matches && this.#hits);
    showFocus(profile, zoomed, func);
    this.#showLegend(profile, dark);
    byId("callers").hidden = !around;
    this.#flame.show({ profile, zoomed, matches, dark });
    if (around) this.#callers.show({ profile, zoomed: nodeAt(around.callers, state.callers_zoom), matches, dark });
    this.#showTable(profile, costs, matches, state.sort, dark);
    this.#table.select(func);
  }
}

/** @param {Profile} profile @param {number} value @param {number} base */
function costText({ compared, unit, total }, value, base) {
  if (!compared) return muted(`${amount(value, unit)} · ${percent(value, total)}`);
  return el("span", { className: trend(value - base) }, `${signed(value - base, unit)} (${growth(value, base)})`);
}

/** @param {Profile} profile @param {CallNode[] | undefined} hits */
function showMatched(profile, hits) {
  if (!hits?.length) return fill(byId("matched"), hits && muted("No match"));
  const sum = (/** @type {"total" | "baseTotal"} */ side) => hits.reduce((sum, hit) => sum + hit[side], 0);
  const places = `${hits.length.toLocaleString("en")} ${hits.length === 1 ? "place" : "places"}: `;
  fill(byId("matched"), places, costText(profile, sum("total"), sum("baseTotal")));
}

/** @param {Profile} profile @param {CallNode} zoomed @param {Func | undefined} inspected */
function showFocus(profile, zoomed, inspected) {
  const { func } = zoomed.frame;
  if (!inspected && !zoomed.parent) {
    const hint = "Click a frame to zoom. Shift-click it, or pick a row of the table, for its callers and callees.";
    return fill(byId("focus"), el("span", { className: "muted clip" }, hint));
  }
  const canCopy = "clipboard" in navigator;
  fill(
    byId("focus"),
    inspected && muted(zoomed.parent ? "Callee" : "↑ Callers and ↓ callees of"),
    el("b", { className: "clip", title: func.name }, func.name),
    costText(profile, zoomed.total, zoomed.baseTotal),
    el("span", { className: "grow" }),
    canCopy && button("Copy name", () => navigator.clipboard.writeText(func.name)),
    func !== inspected && func.kind !== "group" && button("Callers and callees", () => inspect(func)),
    button(state.zoom || state.callers_zoom ? "Reset zoom" : "Whole graph", stepBack),
  );
}

/** @param {Profile} profile @param {boolean} dark */
function showLegend(profile, dark) {
  /** @param {string} color @param {string} label */
  const entry = (color, label) => el("span", {}, swatch(color), label);
  if (profile.compared) {
    const steps = Object.entries({ Less: -0.8, "Same, or within noise": 0, More: 0.8 });
    const entries = steps.map(([label, change]) => entry(changeColor(change, dark), label));
    return fill(byId("kinds"), ...entries, "A frame is as wide as its baseline and its current cost together.");
  }
  const present = new Set(profile.frames.map(({ kind }) => kind));
  const kinds = Object.entries(KINDS).filter(([kind]) => present.has(kind));
  fill(byId("kinds"), ...kinds.map(([kind, { label }]) => entry(kindColor(kind, dark), label)));
}
