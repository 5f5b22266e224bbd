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

/**
 * What the user typed, as the API takes it. A time of day alone is its latest occurrence.
 * @param {string} typed
 * @param {number} now
 * @returns {string | undefined}
 */
export function parseTime(typed, now = Date.now() / 1000) {
  const text = typed.trim();
  if (/^(now(-(\d+[smhdw])+)?|\d{9,10})$/.test(text)) return text;
  const [, day, hour, rest] = /^(?:(\d{4}-\d\d-\d\d)[ T]?)?(?:(\d\d?)(:\d\d\S*))?$/.exec(text) ?? [];
  if (!day && !hour) return undefined;
  /** @param {string} date */
  const on = (date) => Date.parse(`${date}T${(hour ?? "0").padStart(2, "0")}${rest ?? ":00"}`) / 1000;
  let seconds = on(day ?? dayOf(now));
  if (!day && seconds > now) seconds = on(dayOf(now - 86400));
  return Number.isNaN(seconds) ? undefined : String(Math.floor(seconds));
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
