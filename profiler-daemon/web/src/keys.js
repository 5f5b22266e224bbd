// The keys that work anywhere on the page, and the dialog that lists all keys.

import { byId, el, fill, typedById } from "./dom.js";
import { invert, stepBack } from "./workspace.js";

/** Presses a button, unless this page has no use for it. @param {string} id */
const pressing = (id) => () => void (byId(id).checkVisibility() && byId(id).click());

/** @type {[key: string, meaning: string, act: () => void][]} */
const SHORTCUTS = [
  ["/", "Search functions; Enter then zooms to each match", () => typedById("search", HTMLInputElement).select()],
  ["f", "Filter by a label", pressing("pick-label")],
  ["t", "Go to the timeline", () => byId("plot").focus()],
  ["g", "Go to the flame graph", () => byId("flame").focus()],
  ["l", "Go to the list of functions", () => byId("top").querySelector("tbody")?.querySelector("tr")?.focus()],
  ["i", "Top down or bottom up", invert],
  ["u", "The program's own code, or all frames", pressing("frames")],
  ["c", "Compare with a baseline", pressing("compare")],
  ["r", "Refresh", pressing("refresh")],
  ["d", "Light or dark", pressing("theme")],
  ["Escape", "Undo the zoom, then the function, then the search", stepBack],
  ["?", "This list", pressing("show-help")],
];

const GESTURES = [
  ["← ↑ → ↓", "Move through frames, functions or time"],
  ["Enter", "Zoom to the frame, as a click does"],
  ["s", "Callers and callees, as a Shift-click does"],
  ["Shift ← →", "Resize the range on the timeline"],
  ["Shift-drag", "Pick a baseline on the timeline"],
];

export function startKeys() {
  const help = typedById("help", HTMLDialogElement);
  const rows = [...SHORTCUTS, ...GESTURES].map(([key, meaning]) =>
    el("tr", {}, el("td", {}, el("kbd", {}, key)), el("td", {}, meaning)),
  );
  fill(help, el("h2", {}, "Keys and gestures"), el("table", {}, ...rows));
  byId("show-help").onclick = () => help.showModal();
  help.onclick = () => help.close();

  addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || help.open || document.querySelector(":popover-open")) return;
    if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
      if (key !== "Escape") return;
      target.blur();
    } else {
      const shortcut = SHORTCUTS.find(([each]) => each === key);
      if (!shortcut) return;
      shortcut[2]();
    }
    event.preventDefault();
  });
}
