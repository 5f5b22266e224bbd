// JSON profiles for the tests, made from folded stacks.

/** @import { JsonProfile, JsonSide } from "../src/profile.js" */

/**
 * @param {Record<string, number>} current Counts by `comm;root;…;leaf`. A name with `+0x` is an unnamed frame,
 *   and one that starts with `__` is the runtime's.
 * @param {Record<string, number>} [base]
 * @returns {JsonProfile}
 */
export function jsonOf(current, base) {
  /** @type {Pick<JsonProfile, "binaries" | "frames" | "stacks" | "label_sets">} */
  const tables = { binaries: [], frames: [], stacks: [], label_sets: [] };
  /** @template T @param {T[]} table @param {T} entry */
  const intern = (table, entry) => {
    const index = table.findIndex((each) => JSON.stringify(each) === JSON.stringify(entry));
    return index >= 0 ? index : table.push(entry) - 1;
  };
  /** @param {string} name */
  const frame = (name) => {
    if (name.startsWith("__")) return intern(tables.frames, { name, kind: "native", origin: "runtime" });
    if (!name.includes("+0x")) return intern(tables.frames, { name, kind: "native" });
    const binary = intern(tables.binaries, { path: name.split("+")[0], build_id: "" });
    return intern(tables.frames, { name, kind: "native", unnamed: true, binary });
  };
  /** @param {Record<string, number>} counts @returns {JsonSide} */
  const side = (counts) => ({
    from: null,
    to: null,
    duration_seconds: 0,
    comments: [],
    value_types: [{ name: "samples", unit: "count" }],
    default_value: 0,
    samples: Object.entries(counts).map(([line, count]) => {
      const [comm, ...names] = line.split(";");
      /** @type {number | null} */
      let stack = null;
      for (const name of names) stack = intern(tables.stacks, [stack, frame(name)]);
      return [stack, intern(tables.label_sets, { comm }), [count]];
    }),
  });
  return { version: 1, title: "", ...side(current), base: base && side(base), ...tables };
}
