// Shows images side by side with one zoom and position, and lets the user draw boxes on them.

import { formatPercent } from "../i18n/format.js";
import { t } from "../i18n/messages.js";
import { createButton, createIconButton } from "../ui/actions.js";
import { h, setChildren } from "../ui/dom.js";
import { addGestureHandlers } from "./gestures.js";
import { createBoxOverlay } from "./overlays.js";
import { clamp } from "./pane.js";

const MAX_SCALE = 8; // screen pixels per image pixel
const ZOOM_STEP = 1.5;
const IMAGE_CENTRE = { x: 0.5, y: 0.5 };

/**
 * @typedef {import("./pane.js").ImagePane} ImagePane
 * @typedef {import("./gestures.js").Point} Point
 */

export class ImageViewer {
  /** @type {ImagePane[]} */
  #panes = [];
  /** @type {import("./pane.js").Viewport} */
  #viewport = { zoom: 1, centre: IMAGE_CENTRE };
  #focusPoint = IMAGE_CENTRE;
  #isDrawing;
  #paneContainer = h(".panes");
  #scaleButton = createButton(".scale", () => this.toggleZoom());
  #drawButton = createIconButton("draw", t("viewer.draw"), () => this.#setDrawing(true));
  #panButton = createIconButton("move", t("viewer.pan"), () => this.#setDrawing(false));

  /** @param {boolean} canDraw @param {Child} extraTools */
  constructor(canDraw, extraTools = null) {
    this.#isDrawing = canDraw;
    const zoomTools = [
      createIconButton("minus", t("viewer.zoom_out"), () => this.#multiplyZoom(1 / ZOOM_STEP)),
      Object.assign(this.#scaleButton, { title: t("viewer.toggle_zoom") }),
      createIconButton("plus", t("viewer.zoom_in"), () => this.#multiplyZoom(ZOOM_STEP)),
    ];
    const modeTools = canDraw && h(".button-group", this.#drawButton, this.#panButton);
    const toolbar = h(".toolbar", modeTools, extraTools, h(".spacer"), h(".button-group", zoomTools));
    this.element = h("section.viewer", toolbar, this.#paneContainer);
    this.#setDrawing(canDraw);
    new ResizeObserver(() => this.#applyViewport()).observe(this.#paneContainer);
  }

  /** Displays `panes`, each of which `loadPane` has prepared. @param {ImagePane[]} panes */
  setPanes(panes) {
    this.#panes = panes;
    setChildren(
      this.#paneContainer,
      panes.map((pane) => pane.element),
    );
    this.#paneContainer.style.setProperty("--column-count", `${Math.ceil(Math.sqrt(panes.length))}`);
    this.#applyViewport();
  }

  /** @param {ImagePane} pane @param {(box: Box) => void} [onBoxDrawn] without it, dragging always pans */
  async loadPane(pane, onBoxDrawn) {
    /** @type {{ box: Box, overlay: HTMLElement } | null} */
    let draft = null;
    addGestureHandlers(pane.element, {
      onDrag: (start, previous, current) => {
        if (!this.#isDrawing || !onBoxDrawn) return this.#transformViewport(pane, 1, previous, current);
        const box = pane.getImageBox(start, current);
        draft?.overlay.remove();
        draft = box &&
          pane.size && {
            box,
            overlay: pane.overlayLayer.appendChild(createBoxOverlay(".annotated", box, pane.size)),
          };
      },
      onDragEnd: (isCompleted) => {
        draft?.overlay.remove();
        if (draft && isCompleted) onBoxDrawn?.(draft.box);
        draft = null;
      },
      onZoom: (factor, previous, current) => this.#transformViewport(pane, factor, previous, current),
    });
    await pane.loadPreview();
    this.#applyViewport();
  }

  /** Sets where the zoom buttons go first. @param {Box | undefined} box @param {Size | null} size */
  setFocusBox(box, size) {
    this.#focusPoint =
      box && size
        ? { x: (box[0] + box[2]) / 2 / size.width, y: (box[1] + box[3]) / 2 / size.height }
        : IMAGE_CENTRE;
  }

  resetZoom() {
    this.#viewport = { zoom: 1, centre: IMAGE_CENTRE };
    this.#applyViewport();
  }

  toggleZoom() {
    if (this.#viewport.zoom > 1) this.resetZoom();
    else this.#multiplyZoom(Math.max(2, 1 / (this.#panes[0]?.getFitScale() ?? 1)));
  }

  /** @param {number} factor */
  #multiplyZoom(factor) {
    const { zoom, centre } = this.#viewport;
    this.#viewport = { zoom: this.#limitZoom(zoom * factor), centre: zoom > 1 ? centre : this.#focusPoint };
    this.#applyViewport();
  }

  /** @param {number} zoom */
  #limitZoom(zoom) {
    return clamp(zoom, 1, Math.max(2, MAX_SCALE / (this.#panes[0]?.getFitScale() ?? 1)));
  }

  /**
   * Zooms by `factor`, and moves the image point under `previous` to `current`.
   * @param {ImagePane} pane @param {number} factor @param {Point} previous @param {Point} current
   */
  #transformViewport(pane, factor, previous, current) {
    if (!pane.size) return;
    const anchor = pane.getImageFractions(previous);
    const zoom = this.#limitZoom(this.#viewport.zoom * factor);
    const scale = zoom * pane.getFitScale();
    const { x, y, width, height } = pane.element.getBoundingClientRect();
    const centre = {
      x: anchor.x - (current.x - x - width / 2) / (scale * pane.size.width),
      y: anchor.y - (current.y - y - height / 2) / (scale * pane.size.height),
    };
    this.#viewport = { zoom, centre };
    this.#applyViewport();
  }

  #applyViewport() {
    const [centre] = this.#panes.map((pane) => pane.applyViewport(this.#viewport));
    this.#viewport.centre = centre ?? IMAGE_CENTRE;
    const [pane] = this.#panes;
    setChildren(this.#scaleButton, formatPercent(pane?.size && this.#viewport.zoom * pane.getFitScale(), 0));
  }

  /** @param {boolean} isDrawing */
  #setDrawing(isDrawing) {
    this.#isDrawing = isDrawing;
    this.#drawButton.ariaPressed = `${isDrawing}`;
    this.#panButton.ariaPressed = `${!isDrawing}`;
    this.#paneContainer.classList.toggle("drawing", isDrawing);
  }
}
