// The table of functions by their cost, or by its change.

import { causesFirst } from "./blame.js";
import { kindColor } from "./colors.js";
import { button, byId, el, fill, muted, swatch } from "./dom.js";
import { memo } from "./memo.js";
import { shorterNames } from "./names.js";
import { update } from "./state.js";
import { amount, growth, percent, signed, trend } from "./units.js";

/** @import { FunctionCost } from "./costs.js" */
/** @import { Func, Profile } from "./profile.js" */

const ROWS_AT_A_TIME = 150;
/** Names wrap, since they often differ only at their end. Beyond about three lines they are shortened. */
const LONGEST_NAME = 160;

/** @typedef {{key: string, heading: string, help: string, of: (row: FunctionCost) => number}} Column */

const SELF_HELP = "In the function itself";
const TOTAL_HELP = "In the function and all that it calls";

/** @type {Column[]} */
const COST_COLUMNS = [
  { key: "self", heading: "Self", help: SELF_HELP, of: (row) => row.self },
  { key: "total", heading: "Total", help: TOTAL_HELP, of: (row) => row.total },
];

/** @type {Column[]} */
const CHANGE_COLUMNS = [
  { key: "self_change", heading: "Δ self", help: SELF_HELP, of: (row) => row.self - row.baseSelf },
  { key: "total_change", heading: "Δ total", help: TOTAL_HELP, of: (row) => row.total - row.baseTotal },
  { key: "total", heading: "Total", help: `${TOTAL_HELP}, in the current range`, of: (row) => row.total },
];

export class TopTable {
  #panel = byId("top");
  /** @type {Map<HTMLElement, Func>} */
  #shown = new Map();
  #causesFirst = memo(causesFirst);
  #onHover;
  #onInspect;

  /** @param {(func: Func | undefined) => void} onHover @param {(func: Func) => void} onInspect */
  constructor(onHover, onInspect) {
    this.#onHover = onHover;
    this.#onInspect = onInspect;
    this.#panel.onpointerleave = () => onHover(undefined);
    this.#panel.addEventListener("focusout", () => onHover(undefined));
  }

  /**
   * @param {Profile} profile
   * @param {FunctionCost[]} costs
   * @param {Set<Func> | undefined} matches
   * @param {string} sort
   * @param {boolean} dark
   */
  show(profile, costs, matches, sort, dark) {
    const columns = profile.compared ? CHANGE_COLUMNS : COST_COLUMNS;
    const [reversed, wanted] = [sort.startsWith("-"), sort.replace(/^-/, "")];
    const sorted = wanted === "name" ? undefined : (columns.find(({ key }) => key === wanted) ?? columns[0]);
    const ranked = sort ? undefined : this.#causesFirst(profile, costs);
    const rows = (ranked ?? costs).filter(({ func }) => matches?.has(func) ?? true);
    if (!ranked)
      rows.sort((a, b) =>
        sorted ? sorted.of(b) - sorted.of(a) || b.total - a.total : a.func.name < b.func.name ? -1 : 1,
      );
    if (reversed) rows.reverse();

    /** @param {{key: string, heading: string, help: string}} column */
    const headCell = ({ key, heading, help }) => {
      const isSorted = key === (sorted?.key ?? "name");
      const direction = reversed === (key === "name") ? "descending" : "ascending";
      const ariaSort = !isSorted ? null : ranked ? "other" : direction;
      const onclick = () => update({ sort: isSorted && !reversed && !ranked ? `-${key}` : key }, "replace");
      const sorter = el("button", { id: `sort-${key}`, className: "plain", title: help, onclick }, heading);
      return el("th", { className: key === "name" ? "" : "number", ariaSort }, sorter);
    };
    const heading = ranked ? "Function, the likely cause first" : "Function";
    const head = el("tr", {}, ...[{ key: "name", heading, help: "" }, ...columns].map(headCell));
    const largest = columns.map(({ of }) => rows.reduce((most, row) => Math.max(most, Math.abs(of(row))), 1));
    const body = el("tbody");
    const more = button("Show more", () => {
      for (const row of rows.slice(this.#shown.size, this.#shown.size + ROWS_AT_A_TIME)) {
        const cells = columns.map((column, index) => costCell(row, column, largest[index], profile));
        body.append(this.#row(row.func, cells, dark));
      }
      more.hidden = this.#shown.size === rows.length;
    });
    this.#shown.clear();
    more.click();
    const none = rows.length === 0 && el("p", { className: "muted" }, "No function matches.");
    fill(this.#panel, el("table", {}, el("thead", {}, head), body), more, none);
    this.#panel.scrollTop = 0;
  }

  /** @param {Func | undefined} current */
  select(current) {
    for (const [row, func] of this.#shown) row.ariaCurrent = func === current ? "true" : null;
  }

  /** @param {Func} func @param {HTMLElement[]} cells @param {boolean} dark */
  #row(func, cells, dark) {
    const forms = func.name.length > LONGEST_NAME ? shorterNames(func.name) : [];
    const text = forms.find(({ length }) => length <= LONGEST_NAME) ?? func.name.slice(0, LONGEST_NAME);
    const name = el("td", { className: "name", title: func.name }, swatch(kindColor(func.kind, dark)), text);
    // Tab stops at the first row only, and the arrow keys move on from there.
    const row = el("tr", { title: func.name, tabIndex: this.#shown.size === 0 ? 0 : -1 }, name, ...cells);
    row.onpointerenter = row.onfocus = () => this.#onHover(func);
    row.onclick = () => this.#onInspect(func);
    row.onkeydown = (event) => {
      const next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
      if (next instanceof HTMLElement) next.focus();
      else if (event.key === "Enter" || event.key === "s") row.click();
      else return;
      event.preventDefault();
    };
    this.#shown.set(row, func);
    return row;
  }
}

/** @param {FunctionCost} row @param {Column} column @param {number} largest @param {Profile} profile */
function costCell(row, { key, of }, largest, { unit, total, compared }) {
  const value = of(row);
  const style = `--share: ${(100 * Math.abs(value)) / largest}%`;
  if (!compared) return el("td", { className: "number bar", style }, amount(value, unit), muted(percent(value, total)));
  if (key === "total") return el("td", { className: "number" }, amount(value, unit));
  const now = key === "self_change" ? row.self : row.total;
  const title = `${amount(now - value, unit)} → ${amount(now, unit)} (${growth(now, now - value)})`;
  const className = `number bar ${trend(value)}`;
  return el("td", { className, title, style: `${style}; --bar: currentColor` }, signed(value, unit));
}
