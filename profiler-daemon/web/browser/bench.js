// Times zooming in a flame graph of 100,000 frames: from the click until the canvas has its new pixels.
//
//     npm run bench -- ../../target/release/profilerd

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { withPage } from "./session.js";

const NODES = 100_000;
const ZOOMS = 40;

/** A tree that branches at every level, so that the rows in view are full of boxes. */
function foldedStacks() {
  let seed = 1;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const paths = ["main"];
  for (let node = 1; node < NODES; node++) {
    const parent = paths[Math.floor(paths.length * random() ** 0.6)];
    paths.push(`${parent};module_${node % 97}::function_${node}`);
  }
  return paths.map((path) => `${path} ${1 + Math.floor(20 * random() ** 4)}\n`).join("");
}

/** Runs in the page. Clicks a frame, then the root. @param {number} count */
async function timeZooms(count) {
  const [view, canvas] = [document.querySelector("#flame"), document.querySelector("#flame canvas")];
  if (!view || !(canvas instanceof HTMLCanvasElement)) throw new Error("There is no flame graph");
  const { left, top, width } = canvas.getBoundingClientRect();
  const nextFrame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const times = [];
  for (let zoom = 0; zoom < count; zoom++) {
    view.scrollTop = 0;
    await nextFrame();
    const [row, before, start] = [zoom % 2 ? 0 : 2 + (zoom % 3), location.hash, performance.now()];
    const clientX = left + (0.8 * width * (zoom + 1)) / count;
    canvas.dispatchEvent(new MouseEvent("click", { clientX, clientY: top + row * 20 + 10 }));
    await nextFrame();
    if (location.hash !== before) times.push(performance.now() - start);
  }
  return times;
}

const profilerd = process.argv[2];
assert(profilerd, "give the path of profilerd");
const folder = mkdtempSync(join(tmpdir(), "page-bench-"));
try {
  const [folded, html] = ["big.folded", "big.html"].map((name) => join(folder, name));
  writeFileSync(folded, foldedStacks());
  execFileSync(profilerd, ["report", folded, "-o", html]);
  await withPage(pathToFileURL(html).href, async (page) => {
    await page.locator("#top tbody tr").first().waitFor();
    const openedAfter = await page.evaluate(() => performance.now());
    const times = (await page.evaluate(timeZooms, ZOOMS)).sort((a, b) => a - b);
    assert(times.length > ZOOMS / 2, "most clicks missed");
    const [median, slowest] = [times[times.length >> 1], times[times.length - 1]].map((time) => time.toFixed(0));
    console.log(`${NODES} frames: opened in ${openedAfter.toFixed(0)} ms`);
    console.log(`${times.length} zooms: median ${median} ms, slowest ${slowest} ms`);
  });
} finally {
  rmSync(folder, { recursive: true });
}
