// The profile types, as the daemon lists them in its answers.

/**
 * @typedef {object} ProfileType
 * @property {string} name
 * @property {string} title
 * @property {string} caption The words after a total, as in "3 s of CPU".
 * @property {string} value The name of its default value.
 * @property {string} timeline_unit
 * @property {boolean} snapshot Whether a profile describes one moment.
 */

/** The default type comes first. The list is empty until the first answer arrives. @type {ProfileType[]} */
export const profileTypes = [];

/** A request that fails leaves the list as it was. @param {{types?: ProfileType[]} | undefined} answer */
export function rememberTypes(answer) {
  if (answer?.types) profileTypes.splice(0, Infinity, ...answer.types);
}
