// The menu that saves what is shown in a file.

import { profileUrl, request } from "./api.js";
import { byId, dropDown, el, fill, muted } from "./dom.js";
import { clockOf, dayOf } from "./time.js";

const FORMATS = [
  { format: "pprof", label: "pprof", extension: ".pb.gz" },
  { format: "folded", label: "Folded stacks", extension: ".folded" },
  { format: "svg", label: "Flame graph", extension: ".svg" },
  { format: "html", label: "This viewer, in one file", extension: ".html" },
  { format: "json", label: "JSON", extension: ".json" },
];

/** @param {string} savedJson The profile of a saved page, which has no daemon to convert it. */
export function startDownloads(savedJson) {
  const menu = byId("downloads");
  const failure = el("div", { className: "bad", role: "alert" });
  const buttons = FORMATS.filter(({ format }) => !savedJson || format === "json").map(
    ({ format, label, extension }) => {
      const onclick = async () => {
        try {
          // A plain link could not carry the token.
          save(savedJson ? new Blob([savedJson]) : await (await request(profileUrl(format))).blob(), extension);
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

/** @param {Blob} content @param {string} extension */
function save(content, extension) {
  const now = Date.now() / 1000;
  const download = `profile-${dayOf(now)}-${clockOf(now).replaceAll(":", "")}${extension}`;
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
