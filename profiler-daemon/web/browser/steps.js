// What a user does in the page, and must then see. `tests/e2e/daemon/page.rs` starts the daemon and runs this:
//
//     node steps.js SCENARIO JSON

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

import { click, download, drag, given, listed, pointAt, settled } from "./actions.js";
import { openChange } from "./changes.js";
import { FIGURE_STEPS } from "./figures.js";
import { withPage } from "./session.js";

/** @import { Page } from "playwright-core" */

/** @param {Page} page */
async function pickRangeAndFilter(page) {
  assert((await listed(page)).includes("check_discounts"));
  await drag(page, given.start, given.release);
  const before = await listed(page);
  assert(before.includes(given.markupFunction) && !before.includes("check_discounts"), before.join());
  assert((await page.locator("#series button").allTextContents()).includes(given.markupComm));

  await page.keyboard.press("f");
  await page.getByLabel("Find a value").fill("sho");
  await page.keyboard.press("Enter");
  assert.equal(await page.inputValue("#match"), '{service="shop"}');
  const filtered = await listed(page);
  assert.deepEqual(filtered.slice(0, 2), ["render_page", "parse_request"]);
  assert(!filtered.includes(given.markupFunction));
}

/** @param {Page} page */
async function zoomAndSearch(page) {
  const focused = () => page.textContent("#focus b");
  await pointAt(page, "render_page");
  await page.mouse.down();
  await page.mouse.up();
  assert.equal(await focused(), "render_page");
  await page.reload();
  assert.equal(await focused(), "render_page", "the URL keeps the range, the filter and the zoom");
  await page.goBack();
  await page.locator("#focus b").waitFor({ state: "detached" });

  await page.keyboard.press("/");
  await page.keyboard.type("^parse_");
  assert.deepEqual(await listed(page), ["parse_request"]);
  const share = Number(/([\d.]+)%/.exec(await page.innerText("#matched"))?.[1]);
  assert(share > 25 && share < 55, `parse_request has 40% of the time, not ${share}%`);
  await page.keyboard.press("Enter");
  assert.equal(await focused(), "parse_request");

  for (const key of ["Escape", "g", "ArrowUp", "Enter"]) await page.keyboard.press(key);
  assert.equal(await focused(), "serve");
  for (const key of ["Escape", "Escape"]) await page.keyboard.press(key);
  assert.equal(await page.inputValue("#search"), "");
}

/** @param {Page} page */
async function compare(page) {
  await drag(page, given.release, given.end);
  await page.keyboard.down("Shift");
  await drag(page, given.start, given.release);
  await page.keyboard.up("Shift");
  assert.equal((await listed(page))[0], "check_discounts");
  assert.match(await page.innerText("#top th[aria-sort]"), /Δ self/);

  await page.locator("#top tbody tr").first().click();
  assert.match(await page.innerText("#focus"), /check_discounts\s+\+.*\(new\)/);
  await page.locator("#callers").focus();
  await page.keyboard.press("ArrowUp");
  assert.equal(await page.textContent("#tooltip b"), "serve");
  assert.match(readFileSync(await download(page, "Folded stacks"), "utf8"), /;serve;check_discounts 0 \d+$/m);
}

/** @param {Page} page */
async function explainWhatIsMissing(page) {
  await page.fill("#match", "{service=}");
  await page.keyboard.press("Enter");
  await page.locator("#notice", { hasText: /This cannot be shown.*match/ }).waitFor();
  await page.fill("#match", '{service="absent"}');
  await page.keyboard.press("Enter");
  await page.locator("#notice", { hasText: 'Nothing matches {service="absent"}' }).waitFor();
  await click(page, "Clear the filter");
  await click(page, "Compare");
  await page.fill("#from", String(given.start));
  await page.keyboard.press("Enter");
  await settled(page);

  await click(page, "Health");
  const cell = (/** @type {string} */ heading) => page.locator("#health section", { hasText: heading }).locator("td");
  assert.match(await cell("most lack names").first().innerText(), /\/stripped\s+[0-9a-f]{40}$/);
  await cell("Evictions").getByText("build_id").waitFor();
  await cell("Largest symbol tables").first().waitFor();
  await click(page, "Profile");
}

/** @param {Page} page */
async function openSavedFiles(page) {
  const [html, svg] = [await download(page, "This viewer"), await download(page, "Flame graph")];
  await page.goto(pathToFileURL(html).href);
  assert((await listed(page)).includes("render_page"));
  await page.fill("#match", `{comm="${given.markupComm}"}`);
  await page.keyboard.press("Enter");
  assert.equal((await listed(page))[0], given.markupFunction);
  assert(!(await listed(page)).includes("render_page"));
  await pointAt(page, given.markupComm);
  await pointAt(page, given.markupFunction);
  assert.equal(await page.locator("img").count(), 0);

  await page.goto(pathToFileURL(svg).href);
  const titles = await page.locator("title").allTextContents();
  for (const name of [given.markupFunction, given.markupComm])
    assert(
      titles.some((it) => it.startsWith(name)),
      name,
    );
}

/** @param {Page} page */
async function signIn(page) {
  for (const [heading, token] of [
    ["This daemon needs a token", "wrong"],
    ["The token was refused", given.token],
  ]) {
    await page.getByRole("heading", { name: heading }).waitFor();
    assert.doesNotMatch(await page.innerText("body"), /Authorization|Bearer|header/);
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  }
  await page.locator("#top td", { hasText: /^hot$/ }).waitFor();
  await page.locator("#plot", { hasText: "history is off" }).waitFor();
  assert.deepEqual(await page.locator("#type option").allTextContents(), ["CPU", "Off-CPU", "Resident memory", "Heap"]);
  await page.locator("#summary", { hasText: /of CPU.*cores on average/ }).waitFor();
  await page.getByLabel("Profile type").selectOption({ label: "Off-CPU" });
  await page.getByRole("button", { name: "Show the CPU profile" }).click();
  await page.locator("#top td", { hasText: /^hot$/ }).waitFor();
  assert.match(readFileSync(await download(page, "Folded stacks"), "utf8"), /^chain;/m);
  assert(!page.url().includes(given.token));
}

/** @param {Page} page */
async function findLeak(page) {
  await click(page, "victim was killed for lack of memory");
  await page.locator("#summary", { hasText: /MiB resident/ }).waitFor();
  await page.locator("#top td", { hasText: /^leak$/ }).waitFor();
  assert.match(await page.locator("#match").inputValue(), /^{oom_kill="20/);
}

if (process.argv[2] === "signIn") {
  await withPage(given.url, signIn);
} else if (process.argv[2] === "findLeak") {
  await withPage(given.url, findLeak);
} else if (process.argv[2] === "openChange") {
  await withPage(given.url, openChange);
} else if (process.argv[2] === "checkFigures") {
  await withPage(given.url, async (page) => {
    for (const step of FIGURE_STEPS) await step(page);
  });
} else {
  await withPage(`${given.url}#since=${given.start}&until=${given.end}`, async (page) => {
    for (const step of [pickRangeAndFilter, zoomAndSearch, compare, explainWhatIsMissing, openSavedFiles])
      await step(page);
  });
}
