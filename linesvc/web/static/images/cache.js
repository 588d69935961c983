// LRU caches of images, held as object URLs, since an <img> cannot send the session's token.

import { fetchBlob, isTransientError } from "../api/client.js";
import { RETRY_INTERVAL_MS, sleep } from "../api/polling.js";

export const THUMBNAIL_SIDE_PX = 320;

/**
 * @typedef {Size & { url: string }} LoadedImage with the size of the original
 * @typedef {{ side: number, box?: string }} ImageQuery
 * @typedef {(query: ImageQuery) => Promise<LoadedImage>} ImageSource
 * @typedef {{ entries: Map<string, Promise<LoadedImage>>, capacity: number }} ImageCache
 */

/** @type {ImageCache} */
const thumbnailCache = { entries: new Map(), capacity: 200 };
/** @type {ImageCache} */
const largeImageCache = { entries: new Map(), capacity: 16 };

/**
 * @param {unknown[]} id
 * @param {ImageQuery} query
 * @param {() => ReturnType<typeof fetchBlob>} fetchImage
 */
export function loadCachedImage(id, query, fetchImage) {
  const { entries, capacity } = query.side <= THUMBNAIL_SIDE_PX ? thumbnailCache : largeImageCache;
  const key = JSON.stringify([id, query]);
  const imagePromise = entries.get(key) ?? fetchImage().then(createLoadedImage);
  entries.delete(key);
  entries.set(key, imagePromise);
  imagePromise.catch(() => entries.delete(key));
  if (entries.size > capacity) {
    const [[evictedKey, evictedPromise]] = entries;
    entries.delete(evictedKey);
    evictedPromise.then(({ url }) => URL.revokeObjectURL(url)).catch(() => {});
  }
  return imagePromise;
}

/** @param {{ blob: Blob, headers: Headers }} response */
function createLoadedImage({ blob, headers }) {
  const [width, height] = (headers.get("x-image-size") ?? "").split("x").map(Number);
  return { url: URL.createObjectURL(blob), width, height };
}

/** @param {"image" | "anomaly-map" | "template" | "part"} layer @param {string} key @returns {ImageSource} */
export const getCaptureSource = (layer, key) => (query) =>
  loadCachedImage([layer, key], query, () =>
    fetchBlob("get", `/api/captures/{key}/${layer}`, { path: { key }, query }),
  );

/**
 * Retries through an outage while `isNeeded`. Resolves to null if there is no such image.
 * @param {() => Promise<LoadedImage>} load
 * @param {() => boolean} isNeeded
 */
export async function loadWithRetry(load, isNeeded) {
  do {
    try {
      return await load();
    } catch (error) {
      if (!isTransientError(error)) break;
      await sleep(RETRY_INTERVAL_MS);
    }
  } while (isNeeded());
  return null;
}
