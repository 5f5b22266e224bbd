// The fields above the timeline: ranges and selectors, typed or picked.

import { byId, el, fill, onPress, press, typedById } from "./dom.js";
import { LAST_ROUND, state, update } from "./state.js";
import { parseRange, showTime } from "./time.js";

const PRESETS = ["5m", "15m", "1h", "6h", "24h", "7d"];

/** Fields that are applied together. They show the state, except while the user is typing in one of them. */
class Fields {
  /** @type {string[]} */
  #shown = [];

  /** @param {string[]} ids */
  constructor(...ids) {
    this.inputs = ids.map((id) => typedById(id, HTMLInputElement));
  }

  /** @param {string[]} texts */
  show(...texts) {
    const isTyping = this.inputs.some((input) => input === document.activeElement);
    this.inputs.forEach((input, index) => {
      if (isTyping && texts[index] === this.#shown[index]) return;
      input.value = texts[index];
      input.setCustomValidity("");
    });
    this.#shown = texts;
  }

  /**
   * Calls `apply` on Enter, and when the last field is left with an edit. The `change` event would miss a text that was
   * cleared and typed again.
   * @param {() => void} apply
   */
  onApply(apply) {
    for (const input of this.inputs) input.onkeydown = (event) => void (event.key === "Enter" && apply());
    const last = this.inputs[this.inputs.length - 1];
    last.onblur = () => void (last.value !== this.#shown.at(-1) && apply());
  }
}

/** @param {string} fromId @param {string} toId @param {(from: string, to: string) => void} choose */
function rangeFields(fromId, toId, choose) {
  const fields = new Fields(fromId, toId);
  const { inputs } = fields;
  fields.onApply(() => {
    const [from, to] = parseRange(inputs[0].value || "now", inputs[1].value || "now");
    const hint = "Write 03:12, 2025-03-09 03:12, now or now-15m.";
    [from, to].forEach((time, index) => inputs[index].setCustomValidity(time ? "" : hint));
    if (from && to) choose(from, to);
    else if (inputs.some((input) => input === document.activeElement)) inputs.every((input) => input.reportValidity());
  });
  return fields;
}

/** @param {string} id @param {"match" | "base_match"} key */
function selectorField(id, key) {
  const fields = new Fields(id);
  const [input] = fields.inputs;
  fields.onApply(() => update({ [key]: input.value.trim() }));
  input.oninput = () => void (input.value === "" && update({ [key]: "" }));
  return fields;
}

export class QueryBar {
  #current = rangeFields("from", "to", (since, until) => update({ since, until, from: "", to: "" }));
  #baseline = rangeFields("base-from", "base-to", (base_from, base_to) => update({ base_from, base_to }));
  #match = selectorField("match", "match");
  #baseMatch = selectorField("base-match", "base_match");
  #presets = byId("presets");

  /** @param {() => void} refresh */
  constructor(refresh) {
    const recent = PRESETS.map((length) => el("button", { value: `now-${length}` }, length));
    fill(this.#presets, el("button", { value: LAST_ROUND }, "Last round"), ...recent);
    onPress(this.#presets, (preset) => {
      update(preset === LAST_ROUND ? { from: preset, to: "" } : { since: preset, until: "now", from: "", to: "" });
      refresh();
    });
  }

  show() {
    const isLastRound = state.from === LAST_ROUND;
    const current = isLastRound ? ["", ""] : [state.from || state.since, state.to || state.until];
    this.#current.show(...current.map(showTime));
    this.#baseline.show(showTime(state.base_from), showTime(state.base_to));
    this.#match.show(state.match);
    this.#baseMatch.show(state.base_match);
    press(this.#presets, state.from || (state.until === "now" ? state.since : ""));
    byId("compare").ariaPressed = String(state.base_from !== "");
  }
}
