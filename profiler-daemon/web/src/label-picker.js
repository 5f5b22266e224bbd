// The menu that lists each label's values by their cost, and filters by one.

import { byId, dropDown, el, fill, muted } from "./dom.js";
import { withMatcher } from "./selector.js";
import { state, update } from "./state.js";
import { percent } from "./units.js";

/** @import { Profile } from "./profile.js" */

const MOST_VALUES = 200;

export class LabelPicker {
  #menu = byId("labels");
  #find = el("input", { type: "search", placeholder: "Find a value", ariaLabel: "Find a value", autofocus: true });
  #names = el("div", { className: "label-names" });
  #values = el("div");
  #name = "service";
  /** @type {Profile | undefined} */
  #profile;
  /** @type {Record<string, string[]>} Also the values that the present filter hides. */
  #known = {};

  /** @param {() => void} onOpen */
  constructor(onOpen) {
    fill(this.#menu, this.#find, this.#names, this.#values);
    this.#find.oninput = () => this.#listValues();
    this.#find.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      this.#values.querySelector("button")?.click();
    };
    dropDown(this.#menu, () => {
      this.#find.value = "";
      onOpen();
      this.#listNames();
    });
  }

  /** @param {Profile | undefined} profile @param {Record<string, string[]>} [known] */
  show(profile, known = this.#known) {
    const changed = profile !== this.#profile || known !== this.#known;
    [this.#profile, this.#known] = [profile, known];
    if (changed && this.#menu.matches(":popover-open")) this.#listNames();
  }

  #listNames() {
    const names = [...new Set([...(this.#profile?.labelNames() ?? []), ...Object.keys(this.#known)])].sort();
    if (!names.includes(this.#name)) this.#name = names[0] ?? this.#name;
    const buttons = names.map((name) => {
      const onclick = () => {
        this.#name = name;
        this.#listNames();
        this.#find.focus();
      };
      return el("button", { ariaPressed: String(name === this.#name), onclick }, name);
    });
    fill(this.#names, ...buttons);
    this.#listValues();
  }

  #listValues() {
    const name = this.#name;
    const total = this.#profile?.total ?? 0;
    const costs = this.#profile?.costsByLabel(name) ?? new Map();
    for (const value of Object.hasOwn(this.#known, name) ? this.#known[name] : [])
      costs.set(value, costs.get(value) ?? 0);
    const wanted = [...costs].filter(([value]) => value.toLowerCase().includes(this.#find.value.toLowerCase()));
    const rows = wanted
      .sort((a, b) => b[1] - a[1])
      .slice(0, MOST_VALUES)
      .map(([value, cost]) => {
        /** @param {string} operator */
        const filter = (operator) => () => {
          this.#menu.hidePopover();
          update({ match: withMatcher(state.match, { name, operator, value }) });
        };
        const style = `--share: ${(100 * cost) / (total || 1)}%`;
        const text = [el("span", { className: "grow clip" }, value), cost > 0 && muted(percent(cost, total))];
        const only = el("button", { className: "bar", style, title: value, onclick: filter("=") }, ...text);
        const without = el(
          "button",
          { ariaLabel: `Leave out ${value}`, title: "Leave out", onclick: filter("!=") },
          "≠",
        );
        return el("div", { className: "row" }, only, without);
      });
    const remark = rows.length === 0 ? "No values." : wanted.length > rows.length && "Type to find the others.";
    fill(this.#values, ...rows, remark && muted(remark));
  }
}
