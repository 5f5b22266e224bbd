// Keeps the keyboard's place when the element that has the focus is replaced.

const FOCUSABLE = "button, input, select, [tabindex]";

/** What stays the same when an element is made again. A row's figures do not. @param {HTMLElement} element */
const identityOf = (element) => `${element.tagName} ${element.id || element.title || element.textContent}`;

/** @param {() => void} redraw */
export function keepingFocus(redraw) {
  const focused = document.activeElement;
  const areas = [];
  for (let area = focused?.parentElement; area; area = area.parentElement) areas.push(area);
  redraw();
  if (!(focused instanceof HTMLElement) || focused.isConnected || document.activeElement !== document.body) return;
  for (const area of areas.filter((it) => it.isConnected)) {
    const all = [...area.querySelectorAll(FOCUSABLE)].filter((it) => it instanceof HTMLElement);
    const shown = all.filter((it) => it.checkVisibility());
    const heir = shown.find((it) => identityOf(it) === identityOf(focused)) ?? shown.findLast((it) => it.tabIndex >= 0);
    if (heir) return heir.focus();
  }
}
