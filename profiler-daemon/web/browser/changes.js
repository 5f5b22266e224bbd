// The scenario `openChange`. In `given.service`, `given.slower` has got slower with a new build.

import assert from "node:assert/strict";

import { click, given, listed } from "./actions.js";

/** @import { Page } from "playwright-core" */

/** @param {Page} page */
export async function openChange(page) {
  const mark = page.getByRole("button", { name: `In ${given.service}, ${given.slower} grew from` });
  assert.match((await mark.getAttribute("title")) ?? "", /cores with a new build$/);
  await mark.click();
  await page.locator("#summary", { hasText: "against the baseline" }).waitFor();
  assert.equal(await page.inputValue("#match"), `{service="${given.service}"}`);
  assert.equal((await listed(page))[0], given.slower);

  const isInternal = (/** @type {string} */ name) => name.includes("clock_gettime");
  await page.fill("#search", "clock_gettime");
  assert((await listed(page)).some(isInternal));
  await click(page, "Own code");
  // A search for internals could still match: a Python process's first samples have no frame of its own code.
  await page.fill("#search", "");
  await page.waitForFunction((name) => {
    const [first, self, total] = document.querySelectorAll("#top tbody td");
    return first?.textContent === name && self.textContent === total.textContent;
  }, given.slower);
}
