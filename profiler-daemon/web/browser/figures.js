// The steps of the scenario `checkFigures`. Three days ago `alpha` ran for 0.5 s. Five hours ago, before `given.end`,
// `beta` ran for 1 s and the threads of `orders` queued for a lock. The daemon is paused, with off-CPU profiles off.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

import { click, download, given, listed, settled } from "./actions.js";

/** @import { Page } from "playwright-core" */

/** @param {Page} page @param {string} view */
async function open(page, view) {
  await page.goto("about:blank");
  await page.goto(`${given.url}#${view}`);
  await settled(page);
}

/** @param {Page} page @param {string} selector @param {RegExp} hasText */
const expectText = (page, selector, hasText) => page.locator(selector, { hasText }).waitFor();

/** @param {Page} page */
const stateOf = (page) => Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));

/** @param {Page} page */
async function countOnlyRecordedTime(page) {
  await open(page, "since=now-7d");
  const answer = await page.request.get(`${given.url}api/v1/profile?from=now-7d`);
  const recorded = Number(answer.headers()["x-profilerd-recorded-seconds"]);
  const [, cpu, cores] = /([\d.]+) s of CPU\s+([\d.]+) cores/.exec(await page.innerText("#summary")) ?? [];
  assert(Math.abs((+cores * recorded) / +cpu - 1) < 0.02, `${cores} cores for ${cpu} s in ${recorded} s`);

  // alpha has the higher rate, and beta the larger total.
  assert.match(await page.innerText("#series"), /beta.*alpha/s);
  await expectText(page, "#series", /not recorded/);
  const outline = (await page.locator("#plot path").last().getAttribute("d")) ?? "";
  const widths = [...outline.matchAll(/M([\d.]+) [^H]*H([\d.]+)/g)].map(([, from, to]) => +to - +from);
  assert(widths.length >= 2 && widths.every((seconds) => seconds < 1800), outline);
}

/** @param {Page} page */
async function zoomOutOverGaps(page) {
  await open(page, "since=now-8h");
  for (const since of ["now-1d", "now-3d", "now-9d"]) {
    await click(page, "Zoom out");
    await settled(page);
    assert.equal(stateOf(page).since, since);
  }
}

/** @param {Page} page */
async function openOldLink(page) {
  await open(page, `from=${given.end - 4}&to=${given.end - 3}`);
  assert(await page.locator(".band.current").isVisible());
  await open(page, `from=${given.end - 3}.5&to=${given.end - 3}.6&type=off_cpu`);
  await expectText(page, "#summary", /The range of 0.1s was widened by/);
}

/** @param {Page} page */
async function applyWhatIsTyped(page) {
  await open(page, `since=now-7d&match=${encodeURIComponent('{service="beta"}')}`);
  await page.locator("#match").selectText();
  await page.keyboard.press("Delete");
  assert((await listed(page)).includes("hot"));
  await page.keyboard.type('{service="beta"}');
  await page.keyboard.press("Enter");
  assert(!(await listed(page)).includes("hot"));

  await page.fill("#from", "now-1m");
  await click(page, "Refresh");
  assert.equal(await page.inputValue("#from"), "now-7d");
}

/** @param {Page} page */
async function showNamesAndKeepTheFocus(page) {
  await page.setViewportSize({ width: 1280, height: 720 });
  await open(page, "since=now-7d");
  const cell = page.locator("#top tbody td:first-child", { hasText: /commit_prepared$/ });
  assert(((await cell.boundingBox())?.width ?? 0) > 280);
  assert(await cell.evaluate((it) => it.scrollWidth <= it.clientWidth));

  for (const key of ["l", "ArrowDown"]) await page.keyboard.press(key);
  const focused = () => page.evaluate("document.activeElement.title");
  const before = await focused();
  await Promise.all([page.waitForResponse(/v1\/profile/), page.keyboard.press("r")]);
  await settled(page);
  assert(before && before === (await focused()), String(before));
}

/** @param {Page} page */
async function explainEmptyViews(page) {
  await open(page, "since=now-1h&type=off_cpu&until=now");
  await expectText(page, "#notice", /Off-CPU profiling is off/);
  await open(page, "since=now-1h");
  await expectText(page, "#notice", /Sampling was paused/);
  await click(page, "Health");
  await expectText(page, "#health section", /most lack names.*No samples to judge by/);
  await open(page, "view=health&match=%7Bservice%3D%7D");
  await expectText(page, "#health section", /most lack names.*Not known: .*match/);
  await open(page, "since=now-7d&base_from=now-30d&base_to=now-29d");
  await expectText(page, "#summary", /The baseline has no samples/);
}

/** @param {Page} page */
async function putTheAnswerFirst(page) {
  await open(page, `since=now-7d&type=off_cpu&match=${encodeURIComponent('{service="orders"}')}`);
  assert.equal((await listed(page))[0], "reserve_stock");
  await expectText(page, "#kinds", /Wait state/);

  await open(page, `since=now-7d&match=service="beta"&base_from=now-7d&base_to=now&base_match=service="alpha"`);
  await expectText(page, "#summary", /shares are the fair view/);
  await click(page, "Normalize");
  await expectText(page, "#summary", /scaled to the same total/);
  const rows = readFileSync(await download(page, "Folded stacks"), "utf8").matchAll(/ (\d+) (\d+)$/gm);
  assert.equal(
    [...rows].reduce((sum, [, base, current]) => sum + +base - +current, 0),
    0,
  );
}

/** @param {Page} page */
async function downloadWhatIsShown(page) {
  await open(page, "since=now-7d&search=commit");
  await page.locator("#search").press("Enter");
  const zoomed = await page.textContent("#focus b");
  const [request, file] = await Promise.all([page.waitForRequest(/format=html/), download(page, "This viewer")]);
  assert.doesNotMatch(request.url(), /now/);
  await page.goto(pathToFileURL(file).href);
  assert.deepEqual([await page.inputValue("#search"), await page.textContent("#focus b")], ["commit", zoomed]);
}

/** @param {Page} page */
async function typeRangeAfterMidnight(page) {
  await page.clock.setFixedTime(new Date().setHours(0, 4));
  await open(page, "since=now-7d");
  await page.fill("#from", "00:02");
  await page.fill("#to", "00:30");
  await page.keyboard.press("Enter");
  const { since, until } = stateOf(page);
  assert.equal(+until - +since, 28 * 60);
}

export const FIGURE_STEPS = [
  countOnlyRecordedTime,
  zoomOutOverGaps,
  openOldLink,
  applyWhatIsTyped,
  showNamesAndKeepTheFocus,
  explainEmptyViews,
  putTheAnswerFirst,
  downloadWhatIsShown,
  typeRangeAfterMidnight,
];
