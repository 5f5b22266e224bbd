// The light and dark themes, and the colours of frames and series in each.

import { hashOf } from "./profile.js";

/** @import { Site } from "./profile.js" */

const THEME_KEY = "profilerd-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : prefersDark.matches;
}

/** @param {() => void} onChange @returns {() => void} Switches to the other theme. */
export function startTheme(onChange) {
  const { dataset } = document.documentElement;
  prefersDark.addEventListener("change", onChange);
  // A saved page may be shown where storage is forbidden, such as a CI system's sandbox.
  /** @param {(storage: Storage) => void} use */
  const withStorage = (use) => {
    try {
      use(localStorage);
    } catch (error) {
      console.warn("The choice of theme will not be kept:", error);
    }
  };
  withStorage((storage) => (dataset.theme = storage.getItem(THEME_KEY) ?? ""));
  return () => {
    // Going back to the system's theme means following the system again.
    const theme = isDark() !== prefersDark.matches ? "" : isDark() ? "light" : "dark";
    dataset.theme = theme;
    withStorage((storage) => storage.setItem(THEME_KEY, theme));
    onChange();
  };
}

/** @type {Record<string, {label: string, hue: number, chroma: number}>} */
export const KINDS = {
  native: { label: "Native", hue: 58, chroma: 0.115 },
  inlined: { label: "Inlined", hue: 95, chroma: 0.11 },
  kernel: { label: "Kernel", hue: 245, chroma: 0.085 },
  jit: { label: "JIT", hue: 155, chroma: 0.1 },
  interpreted: { label: "Interpreted", hue: 305, chroma: 0.09 },
  unnamed: { label: "No symbol", hue: 60, chroma: 0.018 },
  truncated: { label: "Truncated", hue: 0, chroma: 0.11 },
  wait: { label: "Wait state", hue: 200, chroma: 0.07 },
  marker: { label: "Without a stack", hue: 340, chroma: 0.04 },
  group: { label: "Group", hue: 260, chroma: 0.018 },
};

/** @param {string} kind @param {boolean} dark @param {number} hueShift @param {number} shade From -1 to 1. */
export function kindColor(kind, dark, hueShift = 0, shade = 0) {
  const { hue, chroma } = KINDS[kind] ?? KINDS.native;
  return `oklch(${(dark ? 0.74 : 0.85) + 0.03 * shade} ${chroma} ${hue + hueShift})`;
}

/** The kind gives the colour, the binary a tint of it, and the name a shade. @param {Site} frame @param {boolean} dark */
export function frameColor({ kind, binary, func }, dark) {
  const tint = binary && kind === "native" ? ((hashOf(binary.path) % 5) - 2) * 5 : 0;
  return kindColor(kind, dark, tint, (hashOf(func.name) % 5) / 2 - 1);
}

/** @param {number} change From -1 (all gone) to 1 (all new). @param {boolean} dark */
export function changeColor(change, dark) {
  const strength = Math.round(Math.abs(change) * 8) / 8;
  return `oklch(${dark ? 0.66 + 0.05 * strength : 0.92 - 0.19 * strength} ${0.16 * strength} ${change > 0 ? 25 : 250})`;
}

/** The colour of frames that do not match a search. @param {boolean} dark */
export const fadedColor = (dark) => (dark ? "#2a2f3b" : "#eceef2");

const SERIES_COLORS = ["#5b8def", "#f0a04b", "#4cb98a", "#b07fe0", "#e8718d", "#45b8cf", "#c2b543", "#b08968"];
export const MAX_SERIES = SERIES_COLORS.length;

/** Those beyond MAX_SERIES are grey. @param {number} rank */
export const seriesColor = (rank) => SERIES_COLORS[rank] ?? "#8f98a8";
