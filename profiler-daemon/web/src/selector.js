// Label selectors in the syntax of Prometheus. The daemon applies them; a saved page does it here.

/** @typedef {{name: string, operator: string, value: string}} Matcher */
/** @typedef {Record<string, string>} Labels */

/** Throws with the reason when `text` is no selector. @param {string} text @returns {Matcher[]} */
export function parseSelector(text) {
  const body = text
    .trim()
    .replace(/^\{(.*)\}$/s, "$1")
    .trim();
  const condition = /\s*([\w.:]+)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)\s*(?:,|$)/y;
  const matchers = [];
  while (condition.lastIndex < body.length) {
    const rest = body.slice(condition.lastIndex).trim();
    const [, name, operator, quoted] = condition.exec(body) ?? [];
    if (!name) throw new Error(`Cannot read ${rest}. A filter looks like {service="nginx", comm=~"php.*"}.`);
    const raw = quoted.slice(1, -1);
    const value = quoted[0] === "`" ? raw : raw.replace(/\\(["'\\n])/g, (_, mark) => (mark === "n" ? "\n" : mark));
    matchers.push({ name, operator, value });
  }
  return matchers;
}

/** `text` with one more condition, which replaces those that it contradicts. @param {string} text @param {Matcher} added */
export function withMatcher(text, added) {
  /** @type {Matcher[]} */
  let matchers;
  try {
    matchers = parseSelector(text);
  } catch {
    matchers = [];
  }
  const kept = matchers.filter(
    (old) => old.name !== added.name || (added.operator !== "=" && old.value !== added.value),
  );
  /** @param {string} value */
  const escape = (value) => value.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n");
  return `{${[...kept, added].map(({ name, operator, value }) => `${name}${operator}"${escape(value)}"`).join(", ")}}`;
}

/** A missing label counts as empty. @param {Labels} labels @param {string} name */
export const labelOf = (labels, name) => (Object.hasOwn(labels, name) ? labels[name] : "");

/** @param {string} text @returns {(labels: Labels) => boolean} */
export function selectorTest(text) {
  const tests = parseSelector(text).map(({ name, operator, value }) => {
    const regex = operator.endsWith("~") ? new RegExp(`^(?:${value})$`, "s") : undefined;
    return (/** @type {Labels} */ labels) =>
      (regex ? regex.test(labelOf(labels, name)) : labelOf(labels, name) === value) !== operator.startsWith("!");
  });
  return (labels) => tests.every((test) => test(labels));
}
