// Turns the JSON profile into the samples, frames and functions that the views work on.

import { labelOf, selectorTest } from "./selector.js";

/** @import { Labels } from "./selector.js" */
/** @import { ProfileType } from "./types.js" */

/**
 * @typedef {object} JsonSide
 * @property {number | null} from
 * @property {number | null} to
 * @property {number} duration_seconds
 * @property {number} [recorded_seconds]
 * @property {string[]} comments
 * @property {{name: string, unit: string}[]} value_types
 * @property {number} default_value
 * @property {[stack: number | null, labels: number, values: number[]][]} samples
 *
 * @typedef {object} JsonTables
 * @property {number} version
 * @property {string} title
 * @property {ProfileType[]} [types]
 * @property {JsonSide} [base]
 * @property {Binary[]} binaries
 * @property {JsonFrame[]} frames
 * @property {[caller: number | null, frame: number][]} stacks
 * @property {Labels[]} label_sets
 *
 * @typedef {{name: string, kind: string, inlined?: true, unnamed?: true, file?: string, binary?: number,
 *   origin?: string, managed?: true}} JsonFrame
 * @typedef {JsonSide & JsonTables} JsonProfile
 * @typedef {{path: string, build_id: string}} Binary
 */

/**
 * All frames with one name. Its `key` identifies it in the URL.
 * @typedef {{id: number, key: string, name: string, kind: string}} Func
 *
 * What a box of a graph stands for. Its `kind` is one of the JSON profile's, or `inlined`, `unnamed`, `truncated`,
 * `wait`, or `group` for a label's value.
 * @typedef {{func: Func, kind: string, file?: string, binary?: Binary}} Site
 *
 * A greater `role` is nearer to the program. `isOwn` code is the program's or a library's.
 * @typedef {Site & {role: number, isOwn: boolean, managed: boolean}} Frame
 *
 * @typedef {{stack: number | null, labels: Labels, value: number, base: number}} Sample
 */

const ORIGINS = ["none", "scheduler", "kernel", "runtime", "library", "program"];
export const LIBRARY_ROLE = ORIGINS.indexOf("library");

/** By name, since folded stacks do not say which frames are markers. */
const MARKER_KINDS = new Map([
  ...["[truncated]", "[shortened]"].map((name) => /** @type {const} */ ([name, "truncated"])),
  ...["[sleeping]", "[uninterruptible]", "[runnable]"].map((name) => /** @type {const} */ ([name, "wait"])),
]);

/** FNV-1a. @param {string} text */
export function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return hash >>> 0;
}

export class Profile {
  /** @type {Map<string, Func>} By key. */
  functions = new Map();
  /** @type {Sample[]} */
  samples = [];
  total = 0;
  baseTotal = 0;
  /** How many samples were taken, where the profile says. */
  count = 0;

  /**
   * @param {JsonProfile} json
   * @param {string} valueName Which of its values to show; else its default.
   * @param {string} selector
   * @param {boolean} normalize Whether to scale the baseline to the same total.
   */
  constructor(json, valueName = "", selector = "", normalize = false) {
    if (json.version !== 1) throw new Error("This profile is in a newer format. Reload the page.");
    this.json = json;
    /** @type {Frame[]} */
    this.frames = json.frames.map(
      ({ name, kind, inlined, unnamed, file, binary, origin = "program", managed = false }) => {
        const func = this.#func(name, MARKER_KINDS.get(name) ?? (unnamed && kind !== "kernel" ? "unnamed" : kind));
        const rank = ORIGINS.indexOf(origin);
        const site = { func, kind: inlined ? "inlined" : func.kind, file, binary: json.binaries[binary ?? -1] };
        return {
          ...site,
          role: rank + (managed ? ORIGINS.length : 0),
          isOwn: rank >= LIBRARY_ROLE,
          managed,
        };
      },
    );
    // Only a value that both sides have can be compared.
    this.valueTypes = json.value_types.filter(
      ({ name }) => json.base?.value_types.some((it) => it.name === name) ?? true,
    );
    const named = (/** @type {string | undefined} */ name) => this.valueTypes.find((type) => type.name === name);
    const type = named(valueName) ?? named(json.value_types[json.default_value]?.name) ?? this.valueTypes[0];
    this.valueName = type?.name ?? "samples";
    this.unit = type?.unit ?? "count";
    const selected = json.label_sets.map(selectorTest(selector));
    this.#addSamples(json, 1, selected);
    if (json.base) this.#addSamples(json.base, -1, selected);
    this.compared = json.base !== undefined || this.baseTotal > 0;
    this.isNormalized = normalize && this.total > 0 && this.baseTotal > 0;
    if (this.isNormalized) {
      for (const sample of this.samples) sample.base *= this.total / this.baseTotal;
      this.baseTotal = this.total;
    }
  }

  /** @param {JsonSide} side @param {number} sign @param {boolean[]} selected */
  #addSamples(side, sign, selected) {
    const column = side.value_types.findIndex(({ name }) => name === this.valueName);
    const countColumn = side.value_types.findIndex(({ name }) => name === "samples");
    for (const [stack, labels, values] of side.samples) {
      // A difference in pprof's form has its baseline as negative samples.
      const weight = sign * (values[column] ?? 0);
      if (weight === 0 || !selected[labels]) continue;
      const [value, base] = weight > 0 ? [weight, 0] : [0, -weight];
      this.samples.push({ stack, labels: this.json.label_sets[labels], value, base });
      this.total += value;
      this.baseTotal += base;
      if (weight > 0) this.count += values[countColumn] ?? 0;
    }
  }

  /** @param {string} name @param {string} kind */
  #func(name, kind) {
    // Folded stacks do not tell the kinds of user code apart, and must still compare with profiles that do.
    const key = kind === "kernel" || kind === "group" ? `${kind}:${name}` : `:${name}`;
    const func = this.functions.get(key) ?? { id: this.functions.size, key, name, kind };
    this.functions.set(key, func);
    return func;
  }

  /** The frame that gathers the samples with this value of a label. @param {string} value @returns {Site} */
  groupFrame(value) {
    return { func: this.#func(value, "group"), kind: "group" };
  }

  /** Leaf first. @param {Sample} sample */
  framesOf(sample) {
    /** @type {Frame[]} */
    const frames = [];
    for (let stack = sample.stack; stack !== null; stack = this.json.stacks[stack][0]) {
      frames.push(this.frames[this.json.stacks[stack][1]]);
    }
    return frames;
  }

  labelNames() {
    return [...new Set(this.json.label_sets.flatMap(Object.keys))].sort();
  }

  /** The cost of each value of a label. @param {string} name */
  costsByLabel(name) {
    /** @type {Map<string, number>} */
    const costs = new Map();
    for (const { labels, value } of this.samples) {
      const key = labelOf(labels, name);
      if (key) costs.set(key, (costs.get(key) ?? 0) + value);
    }
    return costs;
  }
}
