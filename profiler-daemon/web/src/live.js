// Keeps the daemon's answers in step with the state.

import { ApiError, Resource, apiUrl, profileUrl } from "./api.js";
import { Metrics } from "./metrics.js";
import { LAST_ROUND, state, update } from "./state.js";

/** @import { CacheDump } from "./health.js" */
/** @import { Change } from "./marks.js" */
/** @import { JsonProfile } from "./profile.js" */
/** @import { Steps } from "./timeline-chart.js" */

const RETRY_MILLISECONDS = 3000;

export class LiveData {
  #onChange;
  #areChangesCurrent = false;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    /** @param {Response} response */
    const asJson = (response) => response.json();
    /** @type {Resource<JsonProfile>} */
    this.profile = new Resource(asJson, () => this.#onProfile());
    /** @type {Resource<Steps>} */
    this.timeline = new Resource(asJson, onChange);
    /** @type {Resource<{changes: Change[]}>} */
    this.changes = new Resource(asJson, onChange);
    /** @type {Resource<{labels: Record<string, string[]>}>} */
    this.labels = new Resource(asJson, onChange);
    /** @type {Resource<CacheDump>} */
    this.caches = new Resource(asJson, onChange);
    this.metrics = new Resource(async (response) => new Metrics(await response.text()), onChange);
    setInterval(() => this.#isWaiting() && !document.hidden && this.refresh(), RETRY_MILLISECONDS);
  }

  /** Requests the data that the state needs and that is not loaded yet. */
  follow() {
    const { type, match, since: from, until: to, group: group_by } = state;
    this.profile.want(profileUrl("json"));
    if (state.view === "health") {
      this.metrics.want("metrics");
      this.caches.want("debug/cache");
    } else {
      this.metrics.expire();
      this.caches.expire();
      this.timeline.want(apiUrl("api/v1/timeline", { type, match, from, to, group_by }));
      // The daemon answers one request at a time, and this one may take longest.
      this.#areChangesCurrent = !this.timeline.loading && !this.profile.loading && this.timeline.value !== undefined;
      if (this.#areChangesCurrent)
        this.changes.want(apiUrl("api/v1/changes", { type: type || "cpu", match, from, to }));
    }
  }

  /** None while those that are loaded belong to another timeline. */
  shownChanges() {
    const changes = this.#areChangesCurrent && !this.changes.loading ? this.changes.value?.changes : undefined;
    return changes?.length ? changes : undefined;
  }

  wantLabels() {
    this.labels.want(apiUrl("api/v1/labels", { type: state.type, from: state.since, to: state.until }));
  }

  refresh() {
    for (const resource of [this.profile, this.timeline, this.changes, this.labels, this.metrics, this.caches])
      resource.expire();
    this.#onChange();
  }

  #onProfile() {
    const { error } = this.profile;
    // A daemon without history refuses every range, and can still show its last round.
    const isRefused = error instanceof ApiError && [400, 404, 501].includes(error.status);
    if (isRefused && !location.hash) update({ from: LAST_ROUND }, "replace");
    else this.#onChange();
  }

  /** Whether the same request may get a better answer later. */
  #isWaiting() {
    const { value, error, loading } = this.profile;
    if (loading) return false;
    if (error instanceof ApiError) return [0, 503].includes(error.status);
    return value?.samples.length === 0 && state.until === "now" && !state.to && !state.match;
  }
}
