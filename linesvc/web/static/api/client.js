// The HTTP client. Paths, parameters, bodies and responses are typed by the API's OpenAPI document.

import { getSession, setSession } from "./session.js";

const DEFAULT_TIMEOUT_MS = 30000;
const IDEMPOTENCY_KEY_LIFETIME_MS = 300000;

/** @type {Map<string, string>} By request. They outlive an action only if its outcome is unknown. */
const idempotencyKeys = new Map();
let isInAction = false;
let keyExpiryTimeMs = 0;

export class ApiError extends Error {
  /** @param {number | null} status null if there was no response @param {Partial<Schemas["ErrorBody"]>} body */
  constructor(status, { detail, code, params } = {}) {
    super(detail);
    this.status = status;
    this.code = code;
    this.params = params;
  }
}

/** Whether the same request may succeed later. @param {unknown} error */
export const isTransientError = (error) =>
  error instanceof ApiError && (error.status === null || error.status >= 500);

/**
 * Runs `action`. If it is repeated after a transient error, its requests carry the same keys as before, and the
 * server does not execute again those that had arrived.
 * @param {() => unknown} action
 */
export async function runIdempotently(action) {
  if (performance.now() > keyExpiryTimeMs) idempotencyKeys.clear();
  [isInAction, keyExpiryTimeMs] = [true, 0];
  try {
    await action();
  } catch (error) {
    if (isTransientError(error)) keyExpiryTimeMs = performance.now() + IDEMPOTENCY_KEY_LIFETIME_MS;
    throw error;
  } finally {
    isInAction = false;
  }
}

/** @param {string} requestId */
function getIdempotencyKey(requestId) {
  const key = idempotencyKeys.get(requestId) ?? crypto.randomUUID();
  idempotencyKeys.set(requestId, key);
  return key;
}

/** @param {unknown} error @param {number | null} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/** Omits null and undefined values. @param {object} parameters */
export const buildQuery = (parameters) =>
  new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));

/**
 * Resolves after the whole body has arrived, so that a broken transfer is an `ApiError` too.
 * @template {Method} M
 * @template {Route<M>} R
 * @param {M} method
 * @param {R} route
 * @param {RequestArguments<M, R>} args
 */
export async function fetchBlob(method, route, ...args) {
  const { path = {}, query = {}, body, timeoutMs = DEFAULT_TIMEOUT_MS } = /** @type {any} */ (args[0] ?? {});
  const session = getSession();
  const url = route.slice(1).replace(/{(\w+)}/g, (_, name) => encodeURIComponent(path[name]));
  const headers = new Headers({ "content-type": "application/json" });
  if (session) headers.set("authorization", `Bearer ${session.token}`);
  if (isInAction && method !== "get")
    headers.set("idempotency-key", getIdempotencyKey(JSON.stringify([method, url, query, body])));
  let response, blob;
  try {
    response = await fetch([url, `${buildQuery(query)}`].filter(Boolean).join("?"), {
      method: method.toUpperCase(),
      headers,
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(timeoutMs),
    });
    blob = await response.blob();
  } catch {
    throw new ApiError(null);
  }
  if (response.ok) return { blob, headers: response.headers };
  const isCurrentSession = session && session.token === getSession()?.token;
  if (response.status === 401 && isCurrentSession && route !== "/api/session") setSession(null);
  // A reverse proxy's error page is not JSON.
  const errorBody = await new Response(blob).json().catch(() => ({ detail: response.statusText }));
  throw new ApiError(response.status, errorBody);
}

/**
 * @template {Method} M
 * @template {Route<M>} R
 * @param {M} method
 * @param {R} route
 * @param {RequestArguments<M, R>} args
 * @returns {Promise<ResponseBody<M, R>>}
 */
export async function callApi(method, route, ...args) {
  const { blob } = await fetchBlob(method, route, ...args);
  return JSON.parse((await blob.text()) || "null");
}

/** For `catch`: turns the server's refusal into null, and leaves an outage to be retried. @param {unknown} error */
export function ignorePermanentError(error) {
  if (isTransientError(error)) throw error;
  return null;
}
