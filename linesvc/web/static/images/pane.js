// One zoomable image. It loads a preview, and then only the visible area in detail, so large frames open quickly.

import { h, setChildren } from "../ui/dom.js";
import { loadWithRetry } from "./cache.js";
import { createImagePlaceholder, getBoxStyle } from "./overlays.js";

export const PREVIEW_SIDE_PX = 1280;
const DETAIL_SIDE_PX = 2048; // The server sends a crop up to this size without loss.
const DETAIL_DELAY_MS = 250;
const PADDING_PX = 16;
const PIXELATED_SCALE = 3;

/**
 * @typedef {import("./cache.js").ImageSource} ImageSource
 * @typedef {import("./gestures.js").Point} Point
 * @typedef {{ zoom: number, centre: Point }} Viewport zoom 1 fits the image; the centre is in fractions of it
 */

/** @param {number} value @param {number} min @param {number} max */
export const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

export class ImagePane {
  /** @type {Size | null} Null until the image is displayed. */
  size = null;
  mapLayer = h(".layer");
  overlayLayer = h(".layer");
  #detailLayer = h(".layer");
  #stage = h(".stage");
  #detailTimer = 0;
  #detailBoxText = "";

  /** @param {ImageSource} source @param {string} title @param {boolean} hasDetail */
  constructor(source, title, hasDetail = true) {
    this.source = source;
    this.hasDetail = hasDetail;
    this.titleElement = title && h("span.pane-title", title);
    this.element = h(".pane", h(".spinner"), this.titleElement);
  }

  async loadPreview() {
    const preview = await loadWithRetry(
      () => this.source({ side: PREVIEW_SIDE_PX }),
      () => this.element.isConnected,
    );
    if (!preview) return void setChildren(this.element, createImagePlaceholder(), this.titleElement);
    const imageElement = h("img", { src: preview.url, alt: "", draggable: false });
    await imageElement.decode().catch(() => {});
    this.size = preview;
    setChildren(this.#stage, imageElement, this.#detailLayer, this.mapLayer, this.overlayLayer);
    setChildren(this.element, this.#stage, this.titleElement);
  }

  /** Screen pixels per image pixel at zoom 1. */
  getFitScale() {
    if (!this.size) return 1;
    const { clientWidth, clientHeight } = this.element;
    return Math.max(
      1e-3,
      Math.min(
        (clientWidth - 2 * PADDING_PX) / this.size.width,
        (clientHeight - 2 * PADDING_PX) / this.size.height,
      ),
    );
  }

  /** Returns the position of a client point in fractions of the image. @param {Point} point */
  getImageFractions({ x, y }) {
    const bounds = this.#stage.getBoundingClientRect();
    return { x: (x - bounds.x) / bounds.width, y: (y - bounds.y) / bounds.height };
  }

  /** Returns the image box between two client points, or null if it is empty. @param {Point} a @param {Point} b @returns {Box | null} */
  getImageBox(a, b) {
    if (!this.size) return null;
    const { width, height } = this.size;
    const corners = [a, b].map((point) => this.getImageFractions(point));
    const xs = corners.map(({ x }) => clamp(x, 0, 1) * width);
    const ys = corners.map(({ y }) => clamp(y, 0, 1) * height);
    const [x0, y0] = [xs, ys].map((values) => Math.floor(Math.min(...values)));
    const [x1, y1] = [xs, ys].map((values) => Math.ceil(Math.max(...values)));
    return x1 > x0 && y1 > y0 ? [x0, y0, x1, y1] : null;
  }

  /** Returns the centre, limited so that the image stays in view. @param {Viewport} viewport */
  applyViewport({ zoom, centre }) {
    if (!this.size) return centre;
    const scale = zoom * this.getFitScale();
    const [width, height] = [scale * this.size.width, scale * this.size.height];
    const limitCentre = (
      /** @type {number} */ fraction,
      /** @type {number} */ paneLength,
      /** @type {number} */ length,
    ) => {
      const margin = Math.min(0.5, (paneLength / 2 - PADDING_PX) / length);
      return clamp(fraction, margin, 1 - margin);
    };
    const { clientWidth, clientHeight } = this.element;
    const [x, y] = [limitCentre(centre.x, clientWidth, width), limitCentre(centre.y, clientHeight, height)];
    Object.assign(this.#stage.style, {
      width: `${width}px`,
      height: `${height}px`,
      left: `${clientWidth / 2 - x * width}px`,
      top: `${clientHeight / 2 - y * height}px`,
    });
    this.#stage.classList.toggle("pixelated", scale > PIXELATED_SCALE);
    clearTimeout(this.#detailTimer);
    if (this.hasDetail) this.#detailTimer = setTimeout(() => this.#loadDetail(), DETAIL_DELAY_MS);
    return { x, y };
  }

  // JPEG compression and downscaling can hide a low-contrast defect.
  async #loadDetail() {
    const { size, element } = this;
    if (!size || !element.isConnected) return;
    const { left, top, right, bottom } = element.getBoundingClientRect();
    /** @type {Box | null} */
    const box =
      Math.max(size.width, size.height) <= DETAIL_SIDE_PX
        ? [0, 0, size.width, size.height]
        : this.getImageBox({ x: left, y: top }, { x: right, y: bottom });
    if (!box || box.join() === this.#detailBoxText) return;
    const boxText = (this.#detailBoxText = box.join());
    const isNeeded = () => element.isConnected && boxText === this.#detailBoxText;
    const detail = await loadWithRetry(() => this.source({ side: DETAIL_SIDE_PX, box: boxText }), isNeeded);
    if (!detail) return;
    const imageElement = h("img", {
      src: detail.url,
      alt: "",
      draggable: false,
      style: getBoxStyle(box, size),
    });
    await imageElement.decode().catch(() => {});
    if (isNeeded()) setChildren(this.#detailLayer, imageElement);
  }
}
