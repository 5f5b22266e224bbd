import assert from "node:assert/strict";
import { test } from "node:test";

import { Metrics } from "../src/metrics.js";
import { shorterNames } from "../src/names.js";
import { timelineAroundChosen, zoomedOut } from "../src/ranges.js";
import { parseSelector, withMatcher } from "../src/selector.js";
import { state } from "../src/state.js";
import { parseRange, parseTime, showTime, timeTicks } from "../src/time.js";
import { amount, growth, percent } from "../src/units.js";

process.env.TZ = "Asia/Kolkata";

/** @param {string} text */
const unix = (text) => Date.parse(text) / 1000;

test("times are typed in the local zone", () => {
  const now = unix("2025-03-09T08:00:00+05:30");
  for (const [typed, meant] of [
    ["3:12", "2025-03-09T03:12:00+05:30"],
    ["23:12:05", "2025-03-08T23:12:05+05:30"],
    ["2025-01-02", "2025-01-02T00:00:00+05:30"],
    ["2025-01-02T03:04:05Z", "2025-01-02T03:04:05Z"],
    [showTime(String(now)), "2025-03-09T08:00:00+05:30"],
  ]) {
    assert.equal(parseTime(typed, now), String(unix(meant)), typed);
  }
  assert.equal(parseTime(" now-1h30m "), "now-1h30m");
  for (const typed of ["", "soon", "25:61", "now+1h", "2025-13-01"]) assert.equal(parseTime(typed), undefined, typed);
});

test("a time of day in a range lies on the proper side of the other end", () => {
  const now = unix("2025-03-09T00:04:00+05:30");
  for (const [from, to, ...meant] of [
    ["00:02", "00:30", "03-09T00:02", "03-09T00:30"],
    ["23:50", "00:01", "03-08T23:50", "03-09T00:01"],
    ["2025-03-01 10:00", "11:00", "03-01T10:00", "03-01T11:00"],
    ["10:00", "2025-03-01 11:00", "03-01T10:00", "03-01T11:00"],
  ]) {
    assert.deepEqual(
      parseRange(from, to, now),
      meant.map((it) => String(unix(`2025-${it}:00+05:30`))),
    );
  }
});

test("after a relative start, a time of day is near the present", () => {
  const now = unix("2025-03-09T00:04:00+05:30");
  assert.equal(parseRange("now-7d", "00:01", now)[1], String(now - 180));
  assert.equal(parseRange("now-15m", "00:30", now)[1], String(now + 26 * 60));
});

test("zooming out triples the range, and the timeline goes back to a range that it has left", () => {
  const now = 1_000_000;
  Object.assign(state, { since: "now-1h", until: "now" });
  assert.deepEqual(zoomedOut(now), { since: "now-3h", until: "now" });
  Object.assign(state, { since: "now-15m", from: "999000", to: "999060" });
  assert.equal(timelineAroundChosen(now - 900), undefined);
  Object.assign(state, timelineAroundChosen(now));
  assert.deepEqual([state.since, state.until, timelineAroundChosen(now)], ["998580", "999480", undefined]);
  assert.deepEqual(zoomedOut(now + 9000), { since: "997680", until: "1000380" });
});

test("ticks fall on round local times", () => {
  const span = { from: unix("2025-03-08T22:10:00+05:30"), to: unix("2025-03-09T01:10:00+05:30") };
  assert.deepEqual(
    timeTicks(span, 4).map(({ label }) => label),
    ["23:00", "03-09", "01:00"],
  );
});

test("a picked value is quoted, and replaces what contradicts it", () => {
  const odd = { name: "comm", operator: "=", value: 'a"}, \\n\n' };
  assert.deepEqual(parseSelector(withMatcher('{comm!="x", pod="p"}', odd)), [
    { name: "pod", operator: "=", value: "p" },
    odd,
  ]);
  assert.equal(withMatcher('{a="1", a!="2"}', { name: "a", operator: "!=", value: "1" }), '{a!="2", a!="1"}');
});

test("numbers", () => {
  const amounts = [amount(1.5e9, "nanoseconds"), amount(90, "seconds"), amount(3 << 20, "bytes"), amount(12345, "x")];
  assert.deepEqual(amounts, ["1.5 s", "1.5 min", "3 MiB", "12,345"]);
  assert.deepEqual([percent(1, 3), percent(1, 1e4), percent(0, 0)], ["33.3%", "<0.1%", "0%"]);
  assert.deepEqual([growth(3, 2), growth(1, 2), growth(8, 2), growth(1, 0)], ["+50.0%", "−50.0%", "×4", "new"]);
});

test("metrics are summed by label", () => {
  const metrics = new Metrics('# HELP a b 7\na{x="1",y="} \\" 2"} 1.5\na{x="2"} 2\nab 4\n# EOF\n');
  assert.deepEqual(
    [metrics.sum("a"), metrics.sum("a", { x: "1" }), metrics.valuesOf("a", "x")],
    [3.5, 1.5, ["1", "2"]],
  );
});

test("a long name loses its arguments, then its qualifiers", () => {
  for (const forms of [
    ["std::vector<pair<a, b>>::push_back(int) const", "std::vector::push_back", "…vector::push_back", "…push_back"],
    ["Key::operator<", "…operator<"],
    ["example.org/shop/cart.(*Cart).Total", "cart.(*Cart).Total", "…(*Cart).Total", "…Total"],
    ["Cart.total (shop/cart.py)", "Cart.total", "…total"],
    ["core::ptr::drop::<Vec<u8>>", "core::ptr::drop", "…ptr::drop", "…drop"],
    ["parse.isra.0"],
    ["libc.so.6+0x1a20"],
    ["<module>"],
  ]) {
    assert.deepEqual(shorterNames(forms[0]), forms);
  }
});
