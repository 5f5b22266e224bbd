// Requests to the daemon. Paths are relative, so that the page also works under a proxy's prefix.

import { LAST_ROUND, state } from "./state.js";

const TOKEN_KEY = "profilerd-token";

export class ApiError extends Error {
  /** @param {number} status 0 when there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The token lasts as long as the tab, and never enters the URL. @param {string} token */
export const rememberToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);
export const savedToken = () => sessionStorage.getItem(TOKEN_KEY);

/** Leaves out the parameters that are empty. @param {string} path @param {Record<string, string>} parameters */
export function apiUrl(path, parameters) {
  return `${path}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
}

/**
 * The profile or the comparison that the state asks for.
 * @param {string} format
 * @param {Record<string, string>} overrides Of its parameters.
 */
export function profileUrl(format, overrides = {}) {
  const { type, match, frames, base_from, base_to } = state;
  const range = state.from === LAST_ROUND ? {} : { from: state.from || state.since, to: state.to || state.until };
  const query = { format, type, match, frames, from: "", to: "", ...range };
  if (!base_from) return apiUrl("api/v1/profile", { ...query, ...overrides });
  return apiUrl("api/v1/diff", { ...query, base_from, base_to, base_match: state.base_match || match, ...overrides });
}

/** @param {string} url @param {AbortSignal} [signal] */
export async function request(url, signal) {
  const token = savedToken();
  const response = await fetch(url, { signal, headers: token ? { Authorization: `Bearer ${token}` } : {} }).catch(
    () => {
      throw new ApiError(0, "Check that profilerd is running, and that any tunnel to it is still open.");
    },
  );
  if (response.ok) return response;
  // The daemon's own words for this are meant for programs.
  if (response.status === 401) throw new ApiError(401, "Sign in to see this.");
  const body = await response.json().catch(() => ({}));
  throw new ApiError(response.status, body.error ?? `The answer was ${response.status} ${response.statusText}.`);
}

/**
 * The answer to the latest URL that was asked for. It keeps the one before while it waits.
 * @template T
 */
export class Resource {
  /** @type {T | undefined} */
  value;
  /** @type {Error | undefined} */
  error;
  loading = false;
  #url = "";
  #abort = new AbortController();
  #read;
  #onAnswer;

  /** @param {(response: Response) => Promise<T>} read @param {() => void} onAnswer */
  constructor(read, onAnswer) {
    this.#read = read;
    this.#onAnswer = onAnswer;
  }

  /** @param {string} url */
  want(url) {
    if (url === this.#url) return;
    this.#abort.abort();
    this.#abort = new AbortController();
    this.#url = url;
    this.loading = true;
    const { signal } = this.#abort;
    /** @param {T | undefined} value @param {Error} [error] */
    const settle = (value, error) => {
      if (signal.aborted) return;
      Object.assign(this, { value, error, loading: false });
      this.#onAnswer();
    };
    request(url, signal)
      .then(this.#read)
      .then(settle, (error) => settle(undefined, error));
  }

  /** Makes the next `want` ask again. */
  expire() {
    this.#url = "";
  }
}
