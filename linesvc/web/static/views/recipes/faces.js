// The Faces tab: the printed faces that the live model knows, and adding a new one.

import { callApi, fetchBlob } from "../../api/client.js";
import { hasWriteAccess } from "../../api/session.js";
import { formatNumber } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { formatCaptureName, formatFace } from "../../i18n/verdicts.js";
import { THUMBNAIL_SIDE_PX, loadCachedImage, loadWithRetry } from "../../images/cache.js";
import { createImagePlaceholder } from "../../images/overlays.js";
import { createLazyFrame, createLazyImage } from "../../images/thumbnails.js";
import { createActionButton } from "../../ui/actions.js";
import { createCard, createEmptyState, createLinkButton, createNotice } from "../../ui/components.js";
import { h, memoizeItems, memoizeRender, setChildren } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { getViewUrl } from "../../ui/navigation.js";
import { createJobPanel } from "../shared/job_panel.js";

/** @param {View} view @param {HTMLElement} container @param {Recipe} initialRecipe */
export function renderFaceTab(view, container, initialRecipe) {
  const path = { number: initialRecipe.number };
  let recipe = initialRecipe;
  let minSampleCount = 0;
  /** @type {Map<string, Capture>} They stay listed when newer unknown parts arrive. */
  const selectedCaptures = new Map();
  const faceGrid = h(".grid.small");
  const unknownGrid = h(".grid.small");
  const newVersionLink = h(".contents");
  const addFaces = async () => {
    await callApi("post", "/api/recipes/{number}/faces", {
      path,
      body: { keys: [...selectedCaptures.keys()] },
    });
    selectedCaptures.clear();
  };
  const addButton = createActionButton(".primary", addFaces, createIcon("plus"), t("faces.add"));
  const updateAddButton = () => (addButton.disabled = selectedCaptures.size < minSampleCount);
  const jobPanel = createJobPanel(view, path.number, [newVersionLink, hasWriteAccess() && addButton]);
  const instruction = h("p.hint");
  const faceTitle = h("span");
  const cards = [
    createCard([t("recipe_tab.faces"), faceTitle], faceGrid),
    createCard(t("faces.unknown"), hasWriteAccess() && instruction, jobPanel, unknownGrid),
  ];
  const notPrintedCard = createCard(null, createEmptyState(t("faces.none")));

  const renderFaces = memoizeItems(
    (
      /** @type {{ number: number, samples: number, version: number | null }} */ {
        number: face,
        samples: count,
        version,
      },
    ) => {
      const query = { side: THUMBNAIL_SIDE_PX };
      const load = () =>
        loadCachedImage(["face", path, version, face], query, () =>
          fetchBlob("get", "/api/recipes/{number}/faces/{face}/image", { path: { ...path, face } }),
        );
      const frame = createLazyFrame(async (isNeeded) => {
        const image = await loadWithRetry(load, isNeeded);
        return image ? h("img.contained", { src: image.url, alt: "" }) : createImagePlaceholder();
      });
      return h(
        ".thumbnail",
        frame,
        h(".caption", h("b", formatFace(face)), h("small", t("part.count", { count }))),
      );
    },
  );
  const renderUnknownParts = memoizeItems((/** @type {Capture} */ capture) => {
    const onchange = () => {
      if (!selectedCaptures.delete(capture.key)) selectedCaptures.set(capture.key, capture);
      updateAddButton();
    };
    const checkbox =
      hasWriteAccess() &&
      h("input", { type: "checkbox", checked: selectedCaptures.has(capture.key), onchange });
    return h(
      "label.thumbnail",
      createLazyImage({ key: capture.key }),
      h(".caption", checkbox, formatCaptureName(capture)),
    );
  });
  const renderVersionLink = memoizeRender((/** @type {number} */ version) =>
    h(
      ".row",
      createNotice("info", t("faces.new_version", { version })),
      createLinkButton(getViewUrl("recipes", { recipe: path.number, version }), t("common.open")),
    ),
  );

  view.followData(
    () => callApi("get", "/api/recipes/{number}/faces", { path }),
    ({ faces, unknown, min_samples: count }) => {
      minSampleCount = count;
      const unlistedCaptures = [...selectedCaptures.values()].filter(
        ({ key }) => !unknown.some((capture) => capture.key === key),
      );
      const captures = [...unknown, ...unlistedCaptures];
      setChildren(instruction, t("faces.instruction", { count }));
      setChildren(faceTitle, formatNumber(faces.length));
      setChildren(faceGrid, renderFaces(faces.map((face) => ({ ...face, version: recipe.live }))));
      setChildren(
        unknownGrid,
        captures.length ? renderUnknownParts(captures) : createEmptyState(t("common.no_entries")),
      );
      setChildren(container, faces.length ? cards : notPrintedCard);
      updateAddButton();
    },
  );
  return (/** @type {Recipe} */ newRecipe) => {
    const { versions, live } = (recipe = newRecipe);
    setChildren(newVersionLink, versions.length !== live && renderVersionLink(versions.length));
  };
}
