// Polling, which keeps every view current and makes it recover after an outage.

export const RETRY_INTERVAL_MS = 2000;

const refreshEvents = new EventTarget();

/** @param {number} delayMs @returns {Promise<void>} */
export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

/** Makes every poll run now. */
export const requestRefresh = () => refreshEvents.dispatchEvent(new Event("refresh"));

document.addEventListener("visibilitychange", requestRefresh);

/**
 * Calls `callback` now, `intervalMs` after each call and on `requestRefresh`, until `signal` aborts.
 * A call that resolves to false is retried sooner. Calls never overlap. A hidden tab does not poll.
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {() => Promise<unknown>} callback
 */
export async function startPolling(signal, intervalMs, callback) {
  while (!signal.aborted) {
    const controller = new AbortController();
    const refreshRequest = new Promise((resolve) =>
      refreshEvents.addEventListener("refresh", resolve, { signal: controller.signal }),
    );
    const hasFailed = !document.hidden && (await callback().catch(reportError)) === false;
    await Promise.race([
      refreshRequest,
      sleep(hasFailed ? Math.min(intervalMs, RETRY_INTERVAL_MS) : intervalMs),
    ]);
    controller.abort();
  }
}
