// Still images of captures, with their defects and boxes.

import { h, setChildren } from "../ui/dom.js";
import { getViewUrl } from "../ui/navigation.js";
import { THUMBNAIL_SIDE_PX, getCaptureSource, loadWithRetry } from "./cache.js";
import {
  createBoxOverlay,
  createDefectOverlays,
  createImagePlaceholder,
  filterDefectsByView,
} from "./overlays.js";

/**
 * @typedef {object} Depictable
 * @property {string} key
 * @property {string | null} [why] null if no image is stored
 * @property {{ defects: Schemas["Defect"][] } | null} [verdict]
 * @property {Schemas["Annotation"] | null} [label]
 */

/**
 * Resolves after the image is decoded, so that it does not flicker.
 * @param {Depictable} capture
 * @param {number} side
 * @param {() => boolean} isNeeded
 */
export async function createAnnotatedImage({ key, why: retentionReason, verdict, label }, side, isNeeded) {
  const defects = verdict?.defects ?? [];
  const load = () => getCaptureSource("image", key)({ side });
  const image = retentionReason !== null && (await loadWithRetry(load, isNeeded));
  if (!image) return createImagePlaceholder();
  const imageElement = h("img", { src: image.url, alt: "", draggable: false });
  await imageElement.decode().catch(() => {});
  const stage = h(
    ".stage",
    imageElement,
    createDefectOverlays(filterDefectsByView(defects, defects[0]?.view), image, false),
    label?.boxes.map((box) => createBoxOverlay(".annotated", box, image)),
  );
  stage.style.setProperty("--aspect-ratio", `${image.width / image.height}`);
  return stage;
}

/**
 * Loads its content when it enters the viewport, so that the line PC encodes only visible images.
 * @param {(isNeeded: () => boolean) => Promise<Child>} loadContent
 */
export function createLazyFrame(loadContent) {
  const frame = h(".image-frame");
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    setChildren(frame, await loadContent(() => frame.isConnected));
  });
  observer.observe(frame);
  return frame;
}

/** @param {Depictable} capture */
export const createLazyImage = (capture, side = THUMBNAIL_SIDE_PX) =>
  createLazyFrame((isNeeded) => createAnnotatedImage(capture, side, isNeeded));

/** @param {Depictable} capture @param {Child[]} caption */
export const createThumbnailLink = (capture, ...caption) =>
  h(
    "a.thumbnail",
    { href: getViewUrl("review", { key: capture.key }) },
    createLazyImage(capture),
    h(".caption", caption),
  );
