// The menu that saves what is shown in a file.

import { ApiError, profileUrl, request } from "./api.js";
import { byId, dropDown, el, fill, muted } from "./dom.js";
import { LAST_ROUND, encodeState, state } from "./state.js";
import { clockOf, dayOf } from "./time.js";

/** @import { LiveData } from "./live.js" */
/** @import { JsonSide } from "./profile.js" */

const FORMATS = [
  { format: "pprof", label: "pprof", extension: ".pb.gz" },
  { format: "folded", label: "Folded stacks", extension: ".folded" },
  { format: "svg", label: "Flame graph", extension: ".svg" },
  { format: "html", label: "This viewer, in one file", extension: ".html" },
  { format: "json", label: "JSON", extension: ".json" },
];

/**
 * @param {string} savedJson The profile of a saved page, which has no daemon to convert it.
 * @param {LiveData | undefined} live
 */
export function startDownloads(savedJson, live) {
  const menu = byId("downloads");
  const failure = el("div", { className: "bad", role: "alert" });
  const buttons = FORMATS.filter(({ format }) => !savedJson || format === "json").map(
    ({ format, label, extension }) => {
      const onclick = async () => {
        try {
          save(live ? await converted(format, live) : new Blob([savedJson]), extension);
          menu.hidePopover();
        } catch (error) {
          fill(failure, error instanceof Error && error.message);
        }
      };
      return el("button", { onclick }, label, muted(extension));
    },
  );
  dropDown(menu, () => {
    fill(failure);
    fill(menu, ...buttons, failure);
  });
}

/**
 * The parameters that ask for just the rounds of `side` again, however much time has passed. Its ends are rounded down
 * to milliseconds, so its start must move past the round before it.
 * @param {JsonSide | undefined} side
 * @param {string} prefix
 */
function sameRounds(side, prefix) {
  if (!side?.from || !side.to || side.to - side.from < 0.002) return {};
  return { [`${prefix}from`]: (side.from + 0.001).toFixed(3), [`${prefix}to`]: side.to.toFixed(3) };
}

/**
 * What is shown, in another format. A plain link could not carry the token.
 * @param {string} format
 * @param {LiveData} live
 */
async function converted(format, live) {
  const shown = live.profile.value;
  /** @type {Record<string, string>} The viewer scales the baseline by itself. */
  const scaling = state.base_from && format !== "html" ? { normalize: state.normalize && "true" } : {};
  const asked = profileUrl(format, { ...sameRounds(shown, ""), ...sameRounds(shown?.base, "base_"), ...scaling });
  let response = await request(asked).catch((error) => {
    if (!(error instanceof ApiError && state.from === LAST_ROUND)) throw error;
  });
  if (state.from === LAST_ROUND && !Number(response?.headers.get("x-profilerd-recorded-seconds"))) {
    // The history lacks the round that is shown, so both the page and the file move on to the latest.
    live.refresh();
    response = undefined;
  }
  response ??= await request(profileUrl(format, scaling));
  if (format !== "html") return response.blob();
  const view = encodeState([
    "normalize",
    "split",
    "value",
    "direction",
    "search",
    "func",
    "zoom",
    "callers_zoom",
    "sort",
  ]);
  return new Blob([(await response.text()).replace("<body>", `<body data-view="${view.replaceAll("&", "&amp;")}">`)]);
}

/** @param {Blob} content @param {string} extension */
function save(content, extension) {
  const now = Date.now() / 1000;
  const download = `profile-${dayOf(now)}-${clockOf(now).replaceAll(":", "")}${extension}`;
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
