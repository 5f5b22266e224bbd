// The notice that is shown when there is no profile: why, and what to do about it.

import { ApiError, rememberToken, savedToken } from "./api.js";
import { button, byId, el, fill } from "./dom.js";
import { LAST_ROUND, state, update } from "./state.js";
import { profileTypes } from "./types.js";
import { amount } from "./units.js";

/** @import { Content } from "./dom.js" */
/** @import { Profile } from "./profile.js" */

/** @param {string} heading @param {string} text @param {Content[]} actions */
export function showNotice(heading, text, ...actions) {
  const notice = byId("notice");
  const isShown = !notice.hidden && notice.dataset.text === heading + text;
  // Filling it again would erase a token that is being typed.
  if (!isShown) fill(notice, el("h2", {}, heading), el("p", {}, text), el("div", { className: "row" }, ...actions));
  notice.dataset.text = heading + text;
  notice.hidden = false;
}

/** @param {boolean} isLive @returns {Content[]} */
function suggestedActions(isLive) {
  return [
    Boolean(state.match || state.base_match) && button("Clear the filter", () => update({ match: "", base_match: "" })),
    state.base_from !== "" && button("Stop comparing", () => update({ base_from: "", base_to: "", base_match: "" })),
    state.type !== "" && button(`Show the ${profileTypes[0]?.title ?? "default"} profile`, () => update({ type: "" })),
    isLive && state.from !== LAST_ROUND && button("Show the last round", () => update({ from: LAST_ROUND, to: "" })),
  ];
}

/** Why a profile has no samples. The daemon's comments give most causes. @param {Profile} profile */
export function causeOfEmptiness({ json }) {
  const recorded = json.recorded_seconds ?? 0;
  const isExplained = json.comments.some((comment) => comment.startsWith("Nothing matches"));
  if (isExplained || (recorded === 0 && json.comments.length > 0 && json.samples.length === 0))
    return json.comments.join(" ");
  if (state.match) return `Nothing matches ${state.match}.`;
  const idle = json.value_types.some(({ name }) => name === "cpu") ? "were idle" : "gave nothing to sample";
  return recorded > 0
    ? `The processes ${idle} in the ${amount(recorded, "seconds")} recorded.`
    : "The profile is empty.";
}

/** @param {Profile} profile @param {boolean} isLive */
export function showEmpty(profile, isLive) {
  showNotice("No samples", causeOfEmptiness(profile), ...suggestedActions(isLive));
}

/** @param {Error} error @param {(() => void) | undefined} retry Absent in a saved page. */
export function showError(error, retry) {
  const status = error instanceof ApiError ? error.status : undefined;
  if (status === 401 && retry) return askForToken(retry);
  const again = retry && status !== 400 && button("Try again", retry);
  if (status === 0) showNotice("The daemon does not answer", error.message, again);
  else showNotice("This cannot be shown", error.message, again, ...suggestedActions(retry !== undefined));
}

/** @param {() => void} retry */
function askForToken(retry) {
  const input = el("input", {
    type: "password",
    ariaLabel: "Token",
    required: true,
    pattern: String.raw`\s*[!-~]+\s*`,
  });
  const form = el("form", { className: "row" }, input, el("button", {}, "Sign in"));
  form.onsubmit = (event) => {
    event.preventDefault();
    rememberToken(input.value.trim());
    retry();
  };
  const heading = savedToken() ? "The token was refused" : "This daemon needs a token";
  showNotice(heading, "Enter the content of its token file. It is kept until you close this tab.", form);
  input.focus();
}
