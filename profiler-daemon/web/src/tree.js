// Call trees: from the roots down, from the leaves up, and outward from one function.

import { hashOf } from "./profile.js";
import { labelOf } from "./selector.js";

/** @import { Func, Profile, Sample, Site } from "./profile.js" */

/** One box of a flame graph. */
export class CallNode {
  /** @type {CallNode[]} Widest first. */
  children = [];
  total = 0;
  self = 0;
  baseTotal = 0;
  baseSelf = 0;
  /** Where it starts, in the units of `width`. */
  left = 0;
  /** The number of levels under it. */
  height = 0;

  /** @param {Site} frame @param {CallNode | undefined} parent @param {number} id */
  constructor(frame, parent, id) {
    this.frame = frame;
    this.parent = parent;
    this.id = id;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** A comparison counts both sides, so that code that has gone still shows. */
  get width() {
    return this.total + this.baseTotal;
  }
}

/**
 * @param {Profile} profile
 * @param {Site} rootFrame
 * @param {(sample: Sample, stack: Site[]) => Site[] | undefined} pathOf The frames after the root, picked from
 *   `stack` (leaf first), or nothing to leave the sample out.
 * @param {(path: Site[], stack: Site[]) => number} leafDepth The depth at which the running function stands.
 */
function buildTree(profile, rootFrame, pathOf, leafDepth) {
  const root = new CallNode(rootFrame, undefined, 0);
  const nodes = [root];
  /** @type {Map<number, CallNode>[]} By function, then by the parent's ID. */
  const known = [];
  for (const sample of profile.samples) {
    const stack = profile.framesOf(sample);
    const path = pathOf(sample, stack);
    if (!path) continue;
    const selfDepth = leafDepth(path, stack);
    for (let node = root; ;) {
      node.total += sample.value;
      node.baseTotal += sample.base;
      node.height = Math.max(node.height, path.length - node.depth);
      if (node.depth === selfDepth) {
        node.self += sample.value;
        node.baseSelf += sample.base;
      }
      const frame = path[node.depth];
      if (!frame) break;
      const byParent = (known[frame.func.id] ??= new Map());
      let child = byParent.get(node.id);
      if (!child) {
        child = new CallNode(frame, node, nodes.length);
        nodes.push(child);
        node.children.push(child);
        byParent.set(node.id, child);
      } else if (child.frame !== frame) {
        child.frame = commonFrame(child.frame, frame);
      }
      node = child;
    }
  }
  layOut(nodes);
  return root;
}

/** The fields that two frames of one name share. Their binaries may differ. @param {Site} a @param {Site} b */
function commonFrame(a, b) {
  return {
    func: a.func,
    kind: a.kind === b.kind ? a.kind : a.func.kind,
    file: a.file === b.file ? a.file : undefined,
    binary: a.binary === b.binary ? a.binary : undefined,
  };
}

/** @param {CallNode[]} nodes Parents before their children. */
function layOut(nodes) {
  for (const node of nodes) {
    node.children.sort((a, b) => b.width - a.width || (a.frame.func.name < b.frame.func.name ? -1 : 1));
    let left = node.left;
    for (const child of node.children) {
      child.left = left;
      left += child.width;
    }
  }
}

/**
 * @param {Profile} profile
 * @param {string} split The label whose values make the first level, if the profile has it.
 * @param {boolean} bottomUp
 */
export function wholeTree(profile, split, bottomUp) {
  const groups = new Map([...profile.costsByLabel(split).keys()].map((value) => [value, profile.groupFrame(value)]));
  const ungrouped = profile.groupFrame(`no ${split}`);
  /** @param {Sample} sample @param {Site[]} stack */
  const pathOf = (sample, stack) => {
    const path = bottomUp ? stack : stack.toReversed();
    return groups.size === 0 ? path : [groups.get(labelOf(sample.labels, split)) ?? ungrouped, ...path];
  };
  const firstDepth = groups.size === 0 ? 1 : 2;
  return buildTree(profile, profile.groupFrame("all"), pathOf, (path) => (bottomUp ? firstDepth : path.length));
}

/** Both start at the outermost call of `func`, so that recursion counts once. @param {Profile} profile @param {Func} func */
export function callersAndCallees(profile, func) {
  /** @param {(stack: Site[], index: number) => Site[]} cut */
  const around = (cut) => (/** @type {Sample} */ _, /** @type {Site[]} */ stack) => {
    const index = stack.findLastIndex((frame) => frame.func === func);
    return index < 0 ? undefined : cut(stack, index);
  };
  /** @type {Site[]} */
  const sites = profile.frames.filter((it) => it.func === func);
  const frame = sites.reduce(commonFrame);
  const outward = around((stack, index) => stack.slice(index + 1));
  const inward = around((stack, index) => stack.slice(0, index).reverse());
  return {
    callers: buildTree(profile, frame, outward, (_, stack) => (stack[0].func === func ? 0 : -1)),
    callees: buildTree(profile, frame, inward, (path) => path.length),
  };
}

/** @param {CallNode} node */
const stepKey = (node) => hashOf(node.frame.func.key).toString(36);

/** A short text that finds the same place in another profile's tree. @param {CallNode} node */
export function pathKey(node) {
  const steps = [];
  for (let at = node; at.parent; at = at.parent) steps.push(stepKey(at));
  return steps.reverse().join(".");
}

/** The node of a `pathKey`, or the nearest that this tree has. @param {CallNode} root @param {string} key */
export function nodeAt(root, key) {
  let node = root;
  for (const step of key ? key.split(".") : []) {
    const child = node.children.find((child) => stepKey(child) === step);
    if (!child) break;
    node = child;
  }
  return node;
}

/** The nodes of these functions that lie under no other, widest first. @param {CallNode} root @param {Set<Func>} funcs */
export function outermost(root, funcs) {
  const found = [];
  const pending = [...root.children];
  for (let node = pending.pop(); node; node = pending.pop()) {
    if (funcs.has(node.frame.func)) found.push(node);
    else for (const child of node.children) pending.push(child);
  }
  return found.sort((a, b) => b.width - a.width);
}
