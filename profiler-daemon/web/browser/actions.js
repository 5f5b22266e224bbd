// What the scenarios are made of, and the facts that the test gives them.

import assert from "node:assert/strict";

/** @import { Page } from "playwright-core" */

/** @type {{url: string, token: string, start: number, release: number, end: number, markupFunction: string, markupComm: string, service: string, slower: string}} */
export const given = JSON.parse(process.argv[3]);

/** @param {Page} page */
export const settled = (page) => page.locator('body[aria-busy="false"]').waitFor();

/** The table's names, from the top. @param {Page} page */
export async function listed(page) {
  await settled(page);
  return page.locator("#top tbody td:first-child").allTextContents();
}

/** @param {Page} page @param {string} name */
export const click = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** @param {Page} page @param {number} from @param {number} to */
export async function drag(page, from, to) {
  const box = await page.locator("#plot").boundingBox();
  assert(box);
  /** @param {number} time */
  const moveTo = (time) => {
    const share = (time - given.start) / (given.end - given.start);
    return page.mouse.move(box.x + 8 + share * (box.width - 16), box.y + box.height / 2, { steps: 3 });
  };
  await moveTo(from);
  await page.mouse.down();
  await moveTo(to);
  await page.mouse.up();
}

/** Hovers down a graph's left edge, which is its hottest path. @param {Page} page @param {string} name */
export async function pointAt(page, name) {
  const canvas = page.locator("#flame canvas");
  for (let row = 0; row < 12; row++) {
    await canvas.hover({ position: { x: 3, y: row * 20 + 10 } });
    if ((await page.locator("#tooltip b").textContent()) === name) return;
  }
  assert.fail(`${name} is not on the hottest path`);
}

/** @param {Page} page @param {string} label */
export async function download(page, label) {
  await click(page, "Download ▾");
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: label }).click()]);
  await file.saveAs(file.suggestedFilename());
  return file.suggestedFilename();
}
