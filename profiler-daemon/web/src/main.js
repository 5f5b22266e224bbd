// Starts the page, and renders it from the state and the data each time either changes.

import { startTheme } from "./colors.js";
import { byId, onPress, press } from "./dom.js";
import { startDownloads } from "./downloads.js";
import { keepingFocus } from "./focus.js";
import { showHealth } from "./health.js";
import { startKeys } from "./keys.js";
import { LabelPicker } from "./label-picker.js";
import { LiveData } from "./live.js";
import { memo } from "./memo.js";
import { showEmpty, showError, showNotice } from "./notice.js";
import { Profile } from "./profile.js";
import { QueryBar } from "./query-bar.js";
import { timelineAroundChosen, toggleCompare } from "./ranges.js";
import { state, update, watchState } from "./state.js";
import { coveredBy, showSummary } from "./summary.js";
import { Timeline } from "./timeline.js";
import { rememberTypes } from "./types.js";
import { Workspace } from "./workspace.js";

/** @import { JsonProfile } from "./profile.js" */

const savedText = byId("profile").textContent;
/** @type {JsonProfile | undefined} */
const saved = savedText ? JSON.parse(savedText) : undefined;
const live = saved ? undefined : new LiveData(render);
const refresh = () => live?.refresh();

const queryBar = new QueryBar(refresh);
const labelPicker = new LabelPicker(() => live?.wantLabels());
const timeline = new Timeline();
const workspace = new Workspace();
const renderSummary = memo(showSummary);
const renderHealth = memo(showHealth);

const decode = memo(
  /**
   * @param {JsonProfile | undefined} json
   * @param {string} valueName
   * @param {string} selector
   * @param {boolean} normalize
   */
  (json, valueName, selector, normalize) => {
    try {
      const profile = json && new Profile(json, valueName, selector, normalize);
      return { profile, labelNames: profile?.labelNames() ?? [] };
    } catch (error) {
      return { labelNames: [], error: error instanceof Error ? error : new Error(String(error)) };
    }
  },
);

function render() {
  const ends = timelineAroundChosen();
  if (ends) update(ends, "replace");
  else keepingFocus(renderParts);
}

function renderParts() {
  live?.follow();
  rememberTypes(live?.profile.value ?? live?.timeline.value);
  // The daemon has applied the selector already.
  const [json, selector] = [saved ?? live?.profile.value, saved ? state.match : ""];
  const { profile, labelNames, error } = decode(json, state.value, selector, state.normalize !== "");
  const isHealth = state.view === "health";
  const isComparing = live ? state.base_from !== "" : Boolean(profile?.compared);
  document.title = [saved?.title || state.match, "profilerd"].filter(Boolean).join(" · ");
  document.body.classList.toggle("is-comparing", isComparing);
  document.body.ariaBusy = String(Boolean(live?.profile.loading || live?.timeline.loading));
  press(byId("tabs"), state.view);
  queryBar.show();
  labelPicker.show(profile, live?.labels.value?.labels);
  byId("timeline").hidden = isHealth;
  if (live && !isHealth) timeline.show(live.timeline.value, live.timeline.error, labelNames, live.shownChanges());
  renderSummary(isHealth ? undefined : profile);

  const failure = error ?? live?.profile.error;
  const isReady = Boolean(isHealth ? (live?.metrics.value ?? profile) : profile?.samples.length);
  byId("workspace").hidden = !isReady || isHealth;
  byId("health").hidden = !isReady || !isHealth;
  if (isReady) byId("notice").hidden = true;
  else if (failure) showError(failure, live && refresh);
  else if (profile) showEmpty(profile, live !== undefined);
  else showNotice("Loading…", "");

  if (isReady && isHealth) renderHealth(profile ?? failure, live?.metrics.value, live?.caches.value);
  else if (isReady && profile) workspace.show(profile);
}

document.body.classList.toggle("is-saved", !live);
byId("title").textContent = saved?.title ?? "";
byId("theme").onclick = startTheme(render);
byId("refresh").onclick = refresh;
byId("compare").onclick = () => toggleCompare(coveredBy(live?.profile.value));
onPress(byId("tabs"), (view) => update({ view }));
startDownloads(savedText, live);
startKeys();
watchState(render);
