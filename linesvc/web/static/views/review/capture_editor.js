// The images of one part in Review: each view with its marks and boxes, the anomaly map, and the template.

import { DraftStore, hasWriteAccess } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { getCaptureSource, loadWithRetry } from "../../images/cache.js";
import { createBoxOverlay, createDefectOverlays, filterDefectsByView } from "../../images/overlays.js";
import { ImagePane, PREVIEW_SIDE_PX } from "../../images/pane.js";
import { ImageViewer } from "../../images/viewer.js";
import { createButton, createIconButton } from "../../ui/actions.js";
import { h, setChildren } from "../../ui/dom.js";

const MAX_BOX_COUNT = 100;

/**
 * @typedef {{ boxes: Box[], isComplete: boolean }} Drawing
 * @typedef {"marks" | "map" | "template"} LayerName
 * @typedef {{ key: string, name: string, pane: ImagePane, templatePane?: ImagePane }} ViewImage
 */

/** A part with several views is labelled through the capture of each view. @param {Capture} capture */
export const hasSeveralViews = ({ verdict }) => Boolean(verdict?.views?.length);

/** @param {Capture} capture @returns {Drawing} */
export const getSavedDrawing = ({ label }) => ({
  boxes: label?.boxes ?? [],
  isComplete: Boolean(label?.complete),
});

/** @param {Capture} capture */
export const preloadImage = ({ key }) =>
  getCaptureSource("image", key)({ side: PREVIEW_SIDE_PX }).catch(() => {});

export class CaptureEditor {
  /** @type {DraftStore<Drawing>} By capture key. */
  drafts = new DraftStore("boxes");
  /** @type {Capture | null} */
  #capture = null;
  /** @type {ViewImage[]} */
  #images = [];
  /** @type {Record<LayerName, boolean>} */
  #isLayerVisible = { marks: true, map: false, template: false };
  #layerButtons = {
    marks: createButton("", () => this.toggleLayer("marks"), t("viewer.marks")),
    map: createButton("", () => this.toggleLayer("map"), t("viewer.anomaly_map")),
    template: createButton("", () => this.toggleLayer("template"), t("viewer.template")),
  };
  viewer = new ImageViewer(hasWriteAccess(), h(".button-group", Object.values(this.#layerButtons)));

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /** @returns {Drawing} */
  get drawing() {
    return this.#capture
      ? (this.drafts.get(this.#capture.key) ?? getSavedDrawing(this.#capture))
      : { boxes: [], isComplete: false };
  }

  /** Resolves to whether every view is displayed. @param {Capture} capture */
  async showCapture(capture) {
    this.#capture = capture;
    const views = capture.verdict?.views?.length ? capture.verdict.views : [{ key: capture.key, name: "" }];
    const images = views.map(({ key, name }) => ({
      key,
      name,
      pane: new ImagePane(getCaptureSource("image", key), name),
    }));
    this.#images = images;
    this.viewer.resetZoom();
    this.#renderLayers();
    const addBox = (/** @type {Box} */ box) => this.updateDrawing({ boxes: [...this.drawing.boxes, box] });
    await Promise.all(
      images.map(({ pane }) => this.viewer.loadPane(pane, hasSeveralViews(capture) ? undefined : addBox)),
    );
    if (images !== this.#images) return false;
    const worstDefect = capture.verdict?.defects[0];
    const { size } = (images.find(({ name }) => name === worstDefect?.view) ?? images[0]).pane;
    this.viewer.setFocusBox(worstDefect?.box, size);
    this.renderBoxes();
    return images.every(({ pane }) => pane.size);
  }

  /** @param {Partial<Drawing>} changes */
  updateDrawing(changes) {
    if (!this.#capture || !hasWriteAccess()) return;
    const drawing = { ...this.drawing, ...changes };
    drawing.isComplete &&= drawing.boxes.length > 0;
    if (JSON.stringify(drawing) === JSON.stringify(getSavedDrawing(this.#capture)))
      this.drafts.delete(this.#capture.key);
    else this.drafts.set(this.#capture.key, drawing);
    this.renderBoxes();
    this.onChange();
  }

  copyMarksToBoxes() {
    const defects = this.#capture?.verdict?.defects.slice(0, MAX_BOX_COUNT) ?? [];
    this.updateDrawing({ boxes: defects.map(({ box }) => box) });
  }

  /** @param {LayerName} name */
  toggleLayer(name) {
    this.#isLayerVisible[name] = !this.#isLayerVisible[name];
    this.#renderLayers();
    this.renderBoxes();
  }

  renderBoxes() {
    const { boxes } = this.drawing;
    const defects = (this.#isLayerVisible.marks && this.#capture?.verdict?.defects) || [];
    for (const { name, pane } of this.#images) {
      const { size } = pane;
      if (!size) continue;
      const drawnOverlays = boxes.map((box) => {
        const removeBox = () => this.updateDrawing({ boxes: boxes.filter((other) => other !== box) });
        const removeButton =
          hasWriteAccess() && createIconButton("reject", t("viewer.remove_box"), removeBox);
        return createBoxOverlay(".annotated", box, size, removeButton);
      });
      setChildren(
        pane.overlayLayer,
        createDefectOverlays(filterDefectsByView(defects, name), size, !boxes.length),
        drawnOverlays,
      );
    }
  }

  #renderLayers() {
    const hasTemplate = this.#capture?.verdict?.face != null;
    this.#layerButtons.template.disabled = !hasTemplate;
    for (const [name, button] of Object.entries(this.#layerButtons))
      button.ariaPressed = `${this.#isLayerVisible[/** @type {LayerName} */ (name)] && !button.disabled}`;
    const isTemplateVisible = hasTemplate && this.#isLayerVisible.template;
    this.viewer.setPanes(
      this.#images.flatMap((image) =>
        isTemplateVisible ? [image.pane, this.#getTemplatePane(image)] : [image.pane],
      ),
    );
    for (const { key, pane } of this.#images) {
      pane.mapLayer.hidden = !this.#isLayerVisible.map;
      if (this.#isLayerVisible.map && !pane.mapLayer.hasChildNodes()) loadAnomalyMap(pane, key);
    }
  }

  /** @param {ViewImage} image */
  #getTemplatePane(image) {
    if (!image.templatePane) {
      const title = [t("viewer.template"), image.name].filter(Boolean).join(" · ");
      image.templatePane = new ImagePane(getCaptureSource("template", image.key), title);
      this.viewer.loadPane(image.templatePane);
    }
    return image.templatePane;
  }
}

/** @param {ImagePane} pane @param {string} key */
async function loadAnomalyMap({ mapLayer, element }, key) {
  setChildren(mapLayer, h(".spinner"));
  const load = () => getCaptureSource("anomaly-map", key)({ side: PREVIEW_SIDE_PX });
  const map = await loadWithRetry(load, () => element.isConnected);
  setChildren(
    mapLayer,
    map
      ? h("img.anomaly-map", { src: map.url, alt: "", draggable: false })
      : h("span.pane-title", t("viewer.no_map")),
  );
}
