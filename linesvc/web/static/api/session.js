// The signed-in user.

// localStorage is scoped to the origin, including the port. A cookie would be sent to every port of the host.
/** @returns {Schemas["NewSession"] | null} */
export const getSession = () => JSON.parse(localStorage.getItem("session") ?? "null");

/** @param {Schemas["NewSession"] | null} session */
export function setSession(session) {
  localStorage.setItem("session", JSON.stringify(session));
  dispatchEvent(new Event("session"));
}

export const isEngineer = () => getSession()?.role === "engineer";
export const hasWriteAccess = () => isEngineer() || getSession()?.role === "operator";

/**
 * Unsaved input of the signed-in user. It survives navigation, a reload and an expired session.
 * @template T
 */
export class DraftStore {
  /** @param {string} name */
  constructor(name) {
    this.prefix = `draft/${getSession()?.name}/${name}/`;
  }

  /** @param {string | number} key @returns {T | null} */
  get(key) {
    return JSON.parse(sessionStorage.getItem(this.prefix + key) ?? "null");
  }

  /** @param {string | number} key @param {T} draft */
  set(key, draft) {
    sessionStorage.setItem(this.prefix + key, JSON.stringify(draft));
  }

  /** @param {string | number} key */
  delete(key) {
    sessionStorage.removeItem(this.prefix + key);
  }
}
