// The health view: how far the profiles can be trusted, and what would improve them.

import { unnamedCosts } from "./costs.js";
import { byId, el, fill, muted } from "./dom.js";
import { causeOfEmptiness } from "./notice.js";
import { amount, percent } from "./units.js";

/** @import { Content } from "./dom.js" */
/** @import { Metrics } from "./metrics.js" */
/** @import { Profile } from "./profile.js" */

/**
 * The part of `/debug/cache` that is shown.
 * @typedef {{file: string, symbol_count: number, last_used_round: number}} CachedElf
 * @typedef {{elf_cache: Record<string, {lru_dump?: CachedElf[], round_dump?: CachedElf[]}>}} CacheDump
 */

const MOST_BINARIES = 12;

/** @param {number} value */
const tally = (value) => amount(value, "count");

/**
 * @param {Profile | Error | undefined} profile Or why there is none.
 * @param {Metrics | undefined} metrics
 * @param {CacheDump | undefined} caches
 */
export function showHealth(profile, metrics, caches) {
  fill(
    byId("health"),
    metrics && figures(metrics),
    profile && unnamedBinaries(profile),
    ...(metrics ? [troubles(metrics), cacheUse(metrics)] : []),
    caches && largestTables(caches),
  );
}

/**
 * @param {string} heading
 * @param {string} remark
 * @param {string[]} columns
 * @param {Content[][]} rows The first cell is text, and the others are numbers.
 * @param {string} [obstacle] Why the rows are not known.
 */
function report(heading, remark, columns, rows, obstacle) {
  /** @param {"th" | "td"} tag @param {Content[]} cells */
  const row = (tag, cells) =>
    el("tr", {}, ...cells.map((cell, at) => el(tag, { className: at ? "number" : "" }, cell)));
  const table = el("table", {}, row("th", columns), ...rows.map((cells) => row("td", cells)));
  const content = rows.length > 0 ? table : el("p", { className: obstacle ? "warning" : "good" }, obstacle ?? "None.");
  return el("section", { className: "panel" }, el("h2", {}, heading), el("p", { className: "muted" }, remark), content);
}

/** @param {Metrics} metrics */
function figures(metrics) {
  /** @param {string} heading @param {string} value @param {string} remark */
  const figure = (heading, value, remark, className = "") =>
    el("div", { className: "panel" }, heading, el("b", { className }, value), muted(remark));
  /** @param {string} heading @param {string} name @param {Record<string, string>} good @param {string} things */
  const quality = (heading, name, good, things) => {
    const [part, whole] = [metrics.sum(name, good), metrics.sum(name)];
    if (whole === 0) return figure(heading, "–", `no ${things} yet`);
    return figure(
      heading,
      percent(part, whole),
      `of ${tally(whole)} ${things}`,
      part < 0.9 * whole ? "warning" : "good",
    );
  };
  const [kept, lost] = [metrics.sum("profilerd_samples_total"), metrics.sum("profilerd_samples_lost_total")];
  const rounds = metrics.sum("profilerd_rounds_total");
  const cpuTime = amount(metrics.sum("process_cpu_seconds_total"), "seconds");
  const uptime = amount(Date.now() / 1000 - metrics.sum("process_start_time_seconds"), "seconds");
  return el(
    "div",
    { className: "figures" },
    quality("Complete stacks", "profilerd_samples_total", { outcome: "complete" }, "samples"),
    quality("Named frames", "profilerd_frames_total", { result: "named" }, "frames"),
    figure("Lost samples", tally(lost), `${percent(lost, kept + lost)} of all`, lost > 0.01 * kept ? "bad" : "good"),
    figure("Rounds", tally(rounds), `in ${uptime}`),
    figure("The daemon's memory", amount(metrics.sum("process_resident_memory_bytes"), "bytes"), "resident"),
    figure("The daemon's CPU time", cpuTime, `in ${uptime}`),
  );
}

/** @param {Profile | Error} profile */
function unnamedBinaries(profile) {
  const heading = "Binaries that most lack names";
  const remark =
    "In the chosen range. Their debug symbols, installed or on a debuginfod server, would name these frames.";
  if (profile instanceof Error) return report(heading, remark, [], [], `Not known: ${profile.message}`);
  if (profile.total === 0)
    return report(heading, remark, [], [], `No samples to judge by. ${causeOfEmptiness(profile)}`);
  const rows = unnamedCosts(profile)
    .slice(0, MOST_BINARIES)
    .map(({ binary, self, total }) => {
      const path = binary?.path || "Code in no file: a JIT that writes no perf map";
      const buildId = binary?.build_id && el("div", { className: "code muted" }, binary.build_id);
      return [el("div", {}, path, buildId), percent(self, profile.total), percent(total, profile.total)];
    });
  return report(heading, remark, ["Binary and build ID", "Running", "On the stack"], rows);
}

/** @param {Metrics} metrics */
function troubles(metrics) {
  const points = metrics.points.filter(({ name, labels, value }) => {
    const isCutStack = name === "profilerd_samples_total" && labels.outcome !== "complete";
    return value > 0 && (isCutStack || /_(lost|dropped|errors|failures)(_\w+)?_total$/.test(name));
  });
  const rows = points
    .sort((a, b) => b.value - a.value)
    .map(({ name, labels, value }) => {
      const words = name === "profilerd_samples_total" ? "stack cut short" : name.replace(/^profilerd_|_total$/g, "");
      const text = [words, ...Object.values(labels)].join(": ").replaceAll("_", " ");
      return [el("span", { title: name }, text), tally(value)];
    });
  return report("Lost samples, cut stacks and errors", "Since the daemon started.", ["Cause", "Count"], rows);
}

/** @param {Metrics} metrics */
function cacheUse(metrics) {
  const rows = metrics
    .valuesOf("profilerd_cache_entries", "cache")
    .sort()
    .map((cache) => {
      /** @param {string} name */
      const of = (name) => metrics.sum(`profilerd_cache_${name}`, { cache });
      const hitRate = percent(of("hits_total"), of("hits_total") + of("misses_total"));
      return [cache, tally(of("entries")), amount(of("bytes"), "bytes"), hitRate, tally(of("evictions_total"))];
    });
  const remark = "Many evictions with few hits call for a larger cache or memory budget.";
  return report("Caches", remark, ["Cache", "Entries", "Size", "Hits", "Evictions"], rows);
}

/** @param {CacheDump} caches */
function largestTables({ elf_cache }) {
  const entries = Object.values(elf_cache).flatMap((cache) => [...(cache.lru_dump ?? []), ...(cache.round_dump ?? [])]);
  const distinct = [...new Map(entries.map((elf) => [elf.file, elf])).values()];
  const largest = distinct.sort((a, b) => b.symbol_count - a.symbol_count).slice(0, MOST_BINARIES);
  const rows = largest.map((elf) => [elf.file, tally(elf.symbol_count), tally(elf.last_used_round)]);
  return report("Largest symbol tables", "Of the binaries in the caches.", ["Binary", "Symbols", "Last round"], rows);
}
