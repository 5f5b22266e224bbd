// Everything that decides what the page shows. It is kept in the URL, so a link or the Back button restores it.

const DEFAULTS = {
  /** `health`, or empty for the profile. */
  view: "",
  /** Empty for the default profile type. */
  type: "",
  /** The timeline's ends. */
  since: "now-15m",
  until: "now",
  /** The range that is selected on the timeline: empty for all of it, and `from` is LAST_ROUND for the last round. */
  from: "",
  to: "",
  match: "",
  /** Set while comparing. */
  base_from: "",
  base_to: "",
  /** Empty for the same as `match`. */
  base_match: "",
  /** Set to scale the baseline to the same total. */
  normalize: "",
  /** The label that divides the timeline, and the one that divides the flame graph. */
  group: "service",
  split: "comm",
  value: "",
  /** `user` folds a runtime's internals into the functions that ran them. */
  frames: "",
  /** `up` starts from the leaves. */
  direction: "",
  search: "",
  /** The key of the function whose callers and callees are shown. */
  func: "",
  zoom: "",
  callers_zoom: "",
  /** A column of the table, with `-` before it for the opposite order. Empty puts the likely cause first. */
  sort: "",
};

export const LAST_ROUND = "last";
export const DEFAULT_SINCE = DEFAULTS.since;

/** @typedef {typeof DEFAULTS} State */

const STATE_KEYS = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));

/** @type {State} */
export const state = { ...DEFAULTS };

/** @type {() => void} */
let stateListener = () => {};

/** Calls `listener` now and after every change. @param {() => void} listener */
export function watchState(listener) {
  stateListener = listener;
  const readUrl = () => {
    const given = new URLSearchParams(location.hash.slice(1));
    for (const key of STATE_KEYS) state[key] = given.get(key) ?? DEFAULTS[key];
    listener();
  };
  // A viewer that was downloaded starts with the view that was shown then.
  const { view } = document.body.dataset;
  if (view && !location.hash) history.replaceState(null, "", `#${view}`);
  addEventListener("popstate", readUrl);
  readUrl();
}

/** Those of `keys` that differ from their defaults, as a URL has them. */
export function encodeState(keys = STATE_KEYS) {
  const changed = keys.filter((key) => state[key] !== DEFAULTS[key]);
  return new URLSearchParams(changed.map((key) => [key, state[key]])).toString();
}

/**
 * @param {Partial<State>} changes
 * @param {"push" | "replace"} entry Whether Back undoes the change by itself.
 */
export function update(changes, entry = "push") {
  Object.assign(state, changes);
  const url = new URL(location.href);
  url.hash = encodeState();
  if (url.href !== location.href) history[`${entry}State`](null, "", url);
  stateListener();
}
