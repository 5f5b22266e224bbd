// Times as the API takes them (Unix seconds, `now`, `now-15m`) and as people write them, in the browser's zone.

/** @typedef {{from: number, to: number}} Span In Unix seconds. */

/** @param {number} value */
const twoDigits = (value) => String(value).padStart(2, "0");

/** @param {number} seconds */
export function dayOf(seconds) {
  const date = new Date(seconds * 1000);
  return `${date.getFullYear()}-${twoDigits(date.getMonth() + 1)}-${twoDigits(date.getDate())}`;
}

/** @param {number} seconds */
export function clockOf(seconds) {
  const date = new Date(seconds * 1000);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(twoDigits).join(":");
}

/** @param {Span} span */
export function showSpan({ from, to }) {
  return `${dayOf(from)} ${clockOf(from)} – ${dayOf(to) === dayOf(from) ? "" : `${dayOf(to)} `}${clockOf(to)}`;
}

/** @param {string} time As the API takes it. */
export function showTime(time) {
  return /^\d+(\.\d+)?$/.test(time) ? `${dayOf(Number(time))} ${clockOf(Number(time))}` : time;
}

/** @type {Record<string, number>} From the largest down. */
const SECONDS_IN = { w: 604800, d: 86400, h: 3600, m: 60, s: 1 };

/** @param {string} time As the API takes it. @param {number} now */
export function secondsOf(time, now) {
  if (!time.startsWith("now")) return Number(time) || Date.parse(time) / 1000;
  return [...time.matchAll(/(\d+)([smhdw])/g)].reduce((left, [, count, unit]) => left - +count * SECONDS_IN[unit], now);
}

/** `now-45m`, in the largest unit that is exact. @param {number} seconds */
export function ago(seconds) {
  const [unit, size] = Object.entries(SECONDS_IN).find(([, size]) => seconds % size === 0) ?? ["s", 1];
  return `now-${Math.ceil(seconds / size)}${unit}`;
}

const TYPED_TIME = /^(?:(\d{4}-\d\d-\d\d)[ T]?)?(?:(\d\d?)(:\d\d\S*))?$/;

/**
 * What the user typed, as the API takes it. A time of day alone is its latest occurrence up to `latest`.
 * @param {string} typed
 * @param {number} latest
 * @returns {string | undefined}
 */
export function parseTime(typed, latest = Date.now() / 1000) {
  const text = typed.trim();
  if (/^(now(-(\d+[smhdw])+)?|\d{9,10})$/i.test(text)) return text.toLowerCase();
  const [, day, hour, rest] = TYPED_TIME.exec(text) ?? [];
  if (!day && !hour) return undefined;
  /** @param {string} date */
  const on = (date) => Date.parse(`${date}T${(hour ?? "0").padStart(2, "0")}${rest ?? ":00"}`) / 1000;
  let seconds = on(day ?? dayOf(latest));
  if (!day && seconds > latest) seconds = on(dayOf(latest - 86400));
  return Number.isNaN(seconds) ? undefined : String(Math.floor(seconds));
}

/**
 * Both ends of a range. A time of day alone is the latest that is before the end, or the first that is after the start.
 * @param {string} typedFrom
 * @param {string} typedTo
 * @param {number} now
 */
export function parseRange(typedFrom, typedTo, now = Date.now() / 1000) {
  const latest = parseTime(typedTo, now);
  const endHasDay = !/^\d\d?:/.test(typedTo.trim());
  const from = parseTime(typedFrom, latest && endHasDay ? Math.min(secondsOf(latest, now), now) : now);
  if (!from || !latest || endHasDay) return [from, latest];
  const start = secondsOf(from, now);
  // A start such as `now-7d` names no day, so the end stays near the present.
  if (from.startsWith("now")) return [from, Number(latest) > start ? latest : parseTime(typedTo, now + 12 * 3600)];
  const noon = Date.parse(`${dayOf(start)}T12:00`) / 1000;
  const ends = [noon, noon + 86400].map((day) => parseTime(`${dayOf(day)} ${typedTo.trim()}`));
  return [from, ends.find((end) => Number(end) >= start)];
}

const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/** Round times within `span`, with their labels. @param {Span} span @param {number} most */
export function timeTicks({ from, to }, most) {
  const least = (to - from) / most;
  const step = TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / 86400) * 86400;
  const zone = new Date(from * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let time = Math.ceil((from - zone) / step) * step + zone; time < to; time += step) {
    const clock = clockOf(time);
    const isDay = step >= 86400 || clock === "00:00:00";
    ticks.push({ time, label: isDay ? dayOf(time).slice(5) : clock.slice(0, step < 60 ? 8 : 5) });
  }
  return ticks;
}
