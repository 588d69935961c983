// The views that a role can open. The server enforces the roles; the page only hides what would be refused.

import { hasWriteAccess, isEngineer } from "../../api/session.js";

/** @type {Record<string, () => boolean>} */
const ROUTE_GUARDS = { accounts: isEngineer, product: hasWriteAccess };

/** @param {string} route */
export const isRouteAllowed = (route) => ROUTE_GUARDS[route]?.() ?? true;
