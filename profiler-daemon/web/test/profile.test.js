import assert from "node:assert/strict";
import { test } from "node:test";

import { causesFirst } from "../src/blame.js";
import { functionCosts, searchFunctions, unnamedCosts } from "../src/costs.js";
import { Profile } from "../src/profile.js";
import { callersAndCallees, nodeAt, outermost, pathKey, wholeTree } from "../src/tree.js";
import { jsonOf } from "./fixture.js";

/** @import { CallNode } from "../src/tree.js" */

const STACKS = { "a;main;walk;walk;read": 4, "a;main;walk": 2, "b;main;read": 1, b: 8 };

/** `name total/self (children)`. @param {CallNode} node @returns {string} */
function outline({ frame, total, self, children }) {
  return `${frame.func.name} ${total}/${self}${children.length ? ` (${children.map(outline).join(", ")})` : ""}`;
}

test("the tree runs from the roots, split by a label or not", () => {
  const profile = new Profile(jsonOf(STACKS));
  const walk = "walk 6/2 (walk 4/0 (read 4/4))";
  assert.equal(outline(wholeTree(profile, "nothing", false)), `all 15/8 (main 7/0 (${walk}, read 1/1))`);
  const split = `all 15/0 (b 9/8 (main 1/0 (read 1/1)), a 6/0 (main 6/0 (${walk})))`;
  assert.equal(outline(wholeTree(profile, "comm", false)), split);
});

test("bottom up, the tree runs from the running functions", () => {
  const expected = "all 15/0 (read 5/5 (walk 4/0 (walk 4/0 (main 4/0)), main 1/0), walk 2/2 (main 2/0))";
  assert.equal(outline(wholeTree(new Profile(jsonOf(STACKS)), "nothing", true)), expected);
});

test("recursion counts once in callers, callees, the table and a search", () => {
  const profile = new Profile(jsonOf(STACKS));
  const matches = searchFunctions(profile, "walk");
  const [walk] = matches;
  const { callers, callees } = callersAndCallees(profile, walk);
  assert.equal(outline(callers), "walk 6/2 (main 6/0)");
  assert.equal(outline(callees), "walk 6/2 (walk 4/0 (read 4/4))");
  const cost = functionCosts(profile).find(({ func }) => func === walk);
  assert.deepEqual([cost?.total, cost?.self], [6, 2]);
  assert.deepEqual(
    outermost(wholeTree(profile, "comm", false), matches).map(({ total }) => total),
    [6],
  );
});

test("a zoom finds its place in another profile, or the nearest", () => {
  const [before, after] = [STACKS, { "c;other": 50, "a;main;walk": 1 }].map((stacks) =>
    wholeTree(new Profile(jsonOf(stacks)), "nothing", false),
  );
  const inner = before.children[0].children[0].children[0];
  assert.equal(nodeAt(before, pathKey(inner)), inner);
  assert.equal(outline(nodeAt(after, pathKey(inner))), "walk 1/1");
  assert.equal(nodeAt(after, "nonsense"), after);
});

test("a comparison keeps what has gone, given as a base or as negative samples", () => {
  for (const json of [jsonOf({ "a;new": 1 }, { "a;old": 2 }), jsonOf({ "a;new": 1, "a;old": -2 })]) {
    const profile = new Profile(json);
    const boxes = wholeTree(profile, "nothing", false).children.map((it) => [it.left, it.total, it.baseTotal]);
    assert.equal(JSON.stringify([profile.compared, boxes]), "[true,[[0,0,2],[2,1,0]]]");
  }
});

test("a search is text or a regular expression", () => {
  const profile = new Profile(jsonOf({ "a;Vec::operator[];read;pread;f(int": 1 }));
  /** @param {string} text */
  const found = (text) => [...searchFunctions(profile, text)].map(({ name }) => name).join();
  assert.deepEqual(["r[]", "^read$", "f(", "vec", "VEC"].map(found), [
    "Vec::operator[]",
    "read",
    "f(int",
    "Vec::operator[]",
    "",
  ]);
});

test("a marker or a whole name finds only itself", () => {
  const profile = new Profile(jsonOf({ "a;known;[unknown];A::operator|": 1 }));
  /** @param {string} text */
  const found = (text) => [...searchFunctions(profile, text)].map(({ name }) => name).join();
  assert.deepEqual(["[unknown]", "[truncated]", "operator|"].map(found), ["[unknown]", "", "A::operator|"]);
});

test("a comparison opens with the program's function that has a library do more", () => {
  /** @param {number} count */
  const stacks = (count) => ({ "a;main;slow;__copy": count, "a;main;slow;__sort": count, "a;main;other": 50 });
  const profile = new Profile(jsonOf(stacks(15), stacks(5)));
  assert.equal(causesFirst(profile, functionCosts(profile))?.[0].func.name, "slow");
  const shares = new Profile(profile.json, "", "", true);
  const other = functionCosts(shares).find(({ func }) => func.name === "other");
  assert.deepEqual([shares.baseTotal, Math.round(other?.baseTotal ?? 0)], [80, 67]);
});

test("a binary without names counts once in a stack", () => {
  const costs = unnamedCosts(new Profile(jsonOf({ "a;x+0x1;x+0x2;y+0x1": 3, "a;x+0x1": 1, "a;main": 9 })));
  assert.deepEqual(
    costs.map(({ binary, self, total }) => `${binary?.path} ${self} ${total}`),
    ["y 3 3", "x 1 4"],
  );
});

test("a selector picks samples, and a newer format is refused", () => {
  /** @param {string} selector */
  const total = (selector) => new Profile(jsonOf(STACKS), "", selector).total;
  assert.deepEqual(['{comm="a"}', "comm!~'a|c'", '{constructor=""}', "{}"].map(total), [6, 9, 15, 15]);
  assert.throws(() => total("{comm=a}"), /Cannot read comm=a/);
  assert.throws(() => new Profile({ ...jsonOf(STACKS), version: 2 }), /newer format/);
});
