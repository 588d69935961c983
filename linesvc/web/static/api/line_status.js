// The line's status. One poll serves every view, and refreshes them when anything has changed on the line PC.

import { setTimeZone } from "../i18n/format.js";
import { callApi, hasStatus } from "./client.js";
import { requestRefresh, startPolling } from "./polling.js";

export const STATUS_TIMEOUT_MS = 4000;
const POLL_INTERVAL_MS = 1000;

/** @typedef {{ status: LineStatus | null, isConnected: boolean }} Connection */

/** @type {Connection} A remote client gets no status until it signs in. */
let connection = { status: null, isConnected: true };

export const getConnection = () => connection;

/** @param {Connection} connection */
const getChangeKey = ({ status, isConnected }) =>
  JSON.stringify([
    isConnected,
    status?.revision,
    status?.state,
    status?.wanted_recipe,
    status?.recipe,
    status?.version,
    status?.rules_version,
  ]);

export async function fetchLineStatus() {
  const status = await callApi("get", "/api/status", { timeoutMs: STATUS_TIMEOUT_MS });
  setTimeZone(status.time_zone);
  return status;
}

/** @param {() => void} onUpdate */
export function followLineStatus(onUpdate) {
  startPolling(new AbortController().signal, POLL_INTERVAL_MS, async () => {
    const previousKey = getChangeKey(connection);
    connection = await fetchLineStatus().then(
      (status) => ({ status, isConnected: true }),
      (error) => ({ status: null, isConnected: hasStatus(error, 401) }),
    );
    onUpdate();
    if (getChangeKey(connection) !== previousKey) requestRefresh();
  });
}
