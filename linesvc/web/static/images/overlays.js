// Boxes over an image: detected defects, and boxes that a user has drawn.

import { t } from "../i18n/messages.js";
import { formatDefect } from "../i18n/verdicts.js";
import { h } from "../ui/dom.js";

const MAX_OVERLAY_COUNT = 30;
const MAX_CAPTION_COUNT = 3;

export const createImagePlaceholder = () => h("span.image-placeholder", t("image.missing"));

/** @param {Box} box @param {Size} size */
export const getBoxStyle = ([x0, y0, x1, y1], { width, height }) => ({
  left: `${(100 * x0) / width}%`,
  top: `${(100 * y0) / height}%`,
  width: `${(100 * (x1 - x0)) / width}%`,
  height: `${(100 * (y1 - y0)) / height}%`,
});

/** @param {string} classSelector @param {Box} box @param {Size} size @param {Child[]} children */
export function createBoxOverlay(classSelector, box, size, ...children) {
  const edgeSelector = `${box[1] < 0.1 * size.height ? ".near-top" : ""}${box[2] > 0.8 * size.width ? ".near-right" : ""}`;
  return h(`.box-overlay${classSelector}${edgeSelector}`, { style: getBoxStyle(box, size) }, children);
}

/** @param {Schemas["Defect"][]} defects @param {Size} size @param {boolean} hasCaptions */
export const createDefectOverlays = (defects, size, hasCaptions) =>
  defects
    .slice(0, MAX_OVERLAY_COUNT)
    .map((defect, index) =>
      createBoxOverlay(
        ".detected",
        defect.box,
        size,
        hasCaptions && index < MAX_CAPTION_COUNT && h("span", formatDefect(defect)),
      ),
    );

/** @param {Schemas["Defect"][]} defects @param {string | null | undefined} view if null, all defects */
export const filterDefectsByView = (defects, view) =>
  defects.filter((defect) => !view || defect.view === view);
