// Headless Chromium, for the end-to-end tests and the benchmark.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

/** @import { Page } from "playwright-core" */

/** `CHROMIUM`, or the one on the PATH. */
function chromiumPath() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const candidates = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) =>
    folders.map((it) => join(it, name)),
  );
  const path = process.env.CHROMIUM ?? candidates.find((candidate) => existsSync(candidate));
  assert(path, "Chromium is not on the PATH; install it, or name it in CHROMIUM");
  return path;
}

/**
 * Opens `url`, and fails if the page throws, shows a dialog, or asks anything of another origin.
 * @param {string} url
 * @param {(page: Page) => Promise<void>} use
 */
export async function withPage(url, use) {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  const browser = await chromium.launch({ executablePath: chromiumPath(), args });
  /** @type {string[]} */
  const faults = [];
  try {
    const page = await browser.newPage({ viewport: { width: 1440, height: 860 } });
    page.setDefaultTimeout(90_000);
    page.on("pageerror", (error) => faults.push(String(error.stack)));
    page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
    const origins = [new URL(url).origin, new URL("file:///").origin];
    page.on("request", (it) => origins.includes(new URL(it.url()).origin) || faults.push(`a request: ${it.url()}`));
    await page.goto(url);
    await use(page).catch(async (error) => {
      console.error(`At ${page.url()} the page said:\n${(await page.innerText("body")).slice(0, 3000)}`, faults);
      throw error;
    });
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}
