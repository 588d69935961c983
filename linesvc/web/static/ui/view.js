// The lifetime of one view, and the loading of its data.

import { startPolling } from "../api/polling.js";
import { createNotice, describeError } from "./components.js";
import { h, setChildren } from "./dom.js";

const DEFAULT_POLL_INTERVAL_MS = 5000;

export class View {
  #controller = new AbortController();
  /** Aborts when the view is replaced. */
  signal = this.#controller.signal;
  errorContainer = h(".load-error", { role: "alert" });
  /** @type {Map<object, unknown>} */
  #errorsByLoader = new Map();

  /** @param {string} name @param {Partial<Record<string, string>>} parameters */
  constructor(name, parameters) {
    this.root = h(`.view.${name}`);
    this.parameters = parameters;
  }

  close() {
    this.#controller.abort();
  }

  /**
   * Polls `load` and passes each result to `render`. While `load` fails, the view shows the error.
   * @template T
   * @param {() => Promise<T>} load
   * @param {(data: T) => unknown} render
   */
  followData(load, render, intervalMs = DEFAULT_POLL_INTERVAL_MS, signal = this.signal) {
    signal.addEventListener("abort", () => this.#setError(load, null));
    startPolling(signal, intervalMs, async () => {
      let data;
      try {
        data = await load();
      } catch (error) {
        if (!signal.aborted) this.#setError(load, error);
        return false;
      }
      this.#setError(load, null);
      if (!signal.aborted) await render(data);
    });
  }

  /**
   * Resolves to the first result of `load`, which is retried until it succeeds.
   * @template T
   * @param {() => Promise<T>} load
   * @returns {Promise<T>}
   */
  loadData(load) {
    const controller = new AbortController();
    const signal = AbortSignal.any([this.signal, controller.signal]);
    return new Promise((resolve) => {
      const finishLoading = (/** @type {T} */ data) => {
        controller.abort();
        resolve(data);
      };
      this.followData(load, finishLoading, DEFAULT_POLL_INTERVAL_MS, signal);
    });
  }

  /** @param {object} load @param {unknown} error */
  #setError(load, error) {
    if (error) this.#errorsByLoader.set(load, error);
    else this.#errorsByLoader.delete(load);
    const [firstError] = this.#errorsByLoader.values();
    this.root.classList.toggle("stale", Boolean(firstError));
    setChildren(this.errorContainer, Boolean(firstError) && createNotice("error", describeError(firstError)));
  }
}
