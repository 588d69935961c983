// The state of Review: the listed parts, the displayed one, and what can be undone.

import { callApi, hasStatus, isTransientError } from "../../api/client.js";
import { sleep } from "../../api/polling.js";
import { getSession, hasWriteAccess } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { formatCaptureLabel, formatCaptureName } from "../../i18n/verdicts.js";
import { createLazyImage } from "../../images/thumbnails.js";
import {
  DOUBLE_TAP_INTERVAL_MS,
  createActionButton,
  createButton,
  dismissRetryToast,
  runAction,
  showToast,
  waitForPendingAction,
} from "../../ui/actions.js";
import { createBadge, createCard, createEmptyState } from "../../ui/components.js";
import { h, memoizeItems, memoizeRender, setChildren } from "../../ui/dom.js";
import { createIcon } from "../../ui/icons.js";
import { CaptureEditor, getSavedDrawing, hasSeveralViews, preloadImage } from "./capture_editor.js";
import {
  addShortcut,
  createBoxControl,
  createCaptureSummary,
  createDraftNotice,
  createLabelButtons,
} from "./label_panel.js";

/** @param {string} key */
export const fetchCapture = (key) => callApi("get", "/api/captures/{key}", { path: { key } });

export class ReviewSession {
  /** @type {Capture[]} */
  #captures = [];
  /** @type {Capture | undefined} As it was displayed: a label names this revision, so it replaces nothing unseen. */
  #current;
  #listId = "";
  /** False until the images have been displayed for longer than a double tap. */
  #hasBeenSeen = false;
  /** @type {Capture[]} The results of this user's labels. */
  #undoStack = [];
  /** @type {Map<string, number>} By key. A list that was requested before a save has older revisions. */
  #savedRevisions = new Map();
  /** @type {string[]} These two only grow, so that each shortcut keeps its meaning. */
  #kinds = [];
  /** @type {string[]} */
  #grades = [];

  editor = new CaptureEditor(() => this.#render());
  viewerContainer = h(".viewer-container");
  filmstrip = h(".filmstrip");
  #summary = h(".stack");
  #boxControl = h(".box-control");
  #labelButtons = h("fieldset.label-buttons");
  #undoButton = addShortcut(
    createButton("", () => this.requestUndo(), createIcon("undo"), t("review.undo")),
    "u",
  );
  #excludeButton = addShortcut(
    createActionButton("", () => this.#saveLabel(null), t("review.exclude")),
    "x",
  );
  panel = h(
    "aside.card",
    h(".scroll-area", this.#summary, hasWriteAccess() && this.#labelButtons),
    hasWriteAccess() && h("footer", this.#undoButton, this.#excludeButton),
  );

  #renderSummary = memoizeRender(createCaptureSummary);
  #renderDraftNotice = memoizeRender(() =>
    createDraftNotice(() => this.#current && this.editor.updateDrawing(getSavedDrawing(this.#current))),
  );
  #renderBoxControl = memoizeRender((/** @type {boolean} */ hasMarks, /** @type {unknown} */ _drawing) =>
    createBoxControl(this.editor, hasMarks),
  );
  #renderLabelButtons = memoizeRender((/** @type {string[]} */ kinds, /** @type {string[]} */ grades) =>
    createLabelButtons(kinds, grades, this.#boxControl, (kind, grade) => this.#saveLabel(kind, grade)),
  );
  #renderThumbnails = memoizeItems((/** @type {Capture} */ capture) => {
    const caption = formatCaptureLabel(capture) ?? (capture.verdict && createBadge(capture.verdict.verdict));
    const button = createButton(
      ".thumbnail",
      () => this.#selectByKey(capture.key),
      createLazyImage(capture),
      h(".caption", h("b", caption)),
    );
    return Object.assign(button, { ariaLabel: formatCaptureName(capture) });
  });

  /** @param {boolean} isQueue */
  constructor(isQueue) {
    this.isQueue = isQueue;
    const emptyText = isQueue ? t("review.empty_queue") : t("review.no_labels");
    this.emptyCard = createCard(null, createEmptyState(emptyText));
  }

  /** @param {string[]} kinds @param {string[]} grades */
  addClassNames(kinds, grades) {
    this.#kinds = [...new Set([...this.#kinds, ...kinds])];
    this.#grades = [...new Set([...this.#grades, ...grades])];
    this.#render();
  }

  /**
   * Within one list, the displayed part stays and the others keep their order, whatever the server now lists.
   * @param {string} listId
   * @param {Capture[]} listedCaptures
   */
  async mergeCaptures(listId, listedCaptures) {
    await waitForPendingAction();
    if (listId !== this.#listId) [this.#listId, this.#captures, this.#current] = [listId, [], undefined];
    const isUpToDate = (/** @type {Capture} */ { key, revision }) =>
      revision >= (this.#savedRevisions.get(key) ?? 0);
    const newCaptures = new Map(listedCaptures.filter(isUpToDate).map((capture) => [capture.key, capture]));
    const keptCaptures = this.#captures.flatMap((capture) => {
      const listedCapture = newCaptures.get(capture.key);
      newCaptures.delete(capture.key);
      const isKept =
        capture.key === this.#current?.key ||
        listedCaptures.some(({ key }) => key === capture.key) ||
        this.editor.drafts.get(capture.key);
      return isKept ? [listedCapture ?? capture] : [];
    });
    this.#captures = [...keptCaptures, ...newCaptures.values()];
    // An image can be stored after its verdict.
    const hasGainedImage = this.#current?.why === null && this.#captures[this.#getIndex()].why !== null;
    if (!this.#current || hasGainedImage) this.#selectByIndex(this.#getIndex());
    else this.#render();
  }

  /** @param {number} step */
  async moveSelection(step) {
    await waitForPendingAction();
    const capture = this.#captures[this.#getIndex() + step];
    if (capture) this.#showCapture(capture);
  }

  #getIndex() {
    return Math.max(
      0,
      this.#captures.findIndex(({ key }) => key === this.#current?.key),
    );
  }

  /** @param {string} key */
  async #selectByKey(key) {
    await waitForPendingAction();
    const capture = this.#captures.find((candidate) => candidate.key === key);
    if (capture) this.#showCapture(capture);
  }

  /** @param {number} index */
  #selectByIndex(index) {
    this.#showCapture(this.#captures[Math.min(index, this.#captures.length - 1)]);
  }

  /** @param {Capture | undefined} capture */
  async #showCapture(capture) {
    const current = (this.#current = capture && { ...capture });
    this.#hasBeenSeen = false;
    dismissRetryToast();
    setChildren(this.viewerContainer, current ? this.editor.viewer.element : this.emptyCard);
    this.addClassNames([], Object.keys(current?.verdict?.probabilities ?? {}));
    this.filmstrip.children[this.#getIndex()]?.scrollIntoView({ block: "nearest", inline: "nearest" });
    if (!current || !(await this.editor.showCapture(current))) return;
    this.#captures.slice(this.#getIndex() + 1, this.#getIndex() + 2).forEach(preloadImage);
    await sleep(DOUBLE_TAP_INTERVAL_MS);
    if (current !== this.#current) return;
    this.#hasBeenSeen = !hasSeveralViews(current);
    this.#render();
  }

  /** Lists `capture` at the current position if it is not listed, and returns its index. @param {Capture} capture */
  #storeCapture(capture) {
    this.#savedRevisions.set(capture.key, capture.revision);
    const index = this.#captures.findIndex(({ key }) => key === capture.key);
    const targetIndex = index < 0 ? this.#getIndex() : index;
    this.#captures = this.#captures.toSpliced(targetIndex, index < 0 ? 0 : 1, capture);
    return targetIndex;
  }

  /** @param {string | null} kind @param {string} [grade] */
  async #saveLabel(kind, grade) {
    if (!this.#current) return;
    const { key, revision } = this.#current;
    const { boxes, isComplete } = this.editor.drawing;
    // Boxes that were just drawn are sent with Good too, so that the server refuses it and they are not lost.
    const hasBoxes = kind && (kind !== "good" || this.editor.drafts.get(key));
    const body = { kind, grade, revision, boxes: hasBoxes ? boxes : [], complete: isComplete };
    const saveRequest = async () => {
      const savedCapture = await callApi("put", "/api/captures/{key}/label", { path: { key }, body });
      this.editor.drafts.delete(key);
      if (savedCapture.revision > revision) this.#undoStack.push({ ...savedCapture });
      const index = this.#storeCapture(savedCapture);
      showToast("success", `${formatCaptureName(savedCapture)}: ${formatCaptureLabel(savedCapture)}`);
      if (this.isQueue) this.#captures = this.#captures.toSpliced(index, 1);
      this.#selectByIndex(this.isQueue ? index : index + 1);
    };
    await this.#showConflict(key, saveRequest);
  }

  // Undo does not depend on the displayed part, so it waits for a save in flight instead of being refused.
  async requestUndo() {
    await waitForPendingAction();
    const capture = this.#getUndoTarget();
    if (!capture || this.#undoButton.ariaDisabled) return;
    this.#undoButton.ariaDisabled = "true";
    await Promise.all([runAction(() => this.#undoLabel(capture)), sleep(DOUBLE_TAP_INTERVAL_MS)]);
    this.#undoButton.ariaDisabled = null;
  }

  #getUndoTarget() {
    const isOwnLabel = this.#current?.undoable && this.#current.labelled_by === getSession()?.name;
    return this.#undoStack.at(-1) ?? (isOwnLabel ? this.#current : undefined);
  }

  /** @param {Capture} capture */
  async #undoLabel(capture) {
    const { key, revision } = capture;
    const removeFromStack = () => (this.#undoStack = this.#undoStack.filter((entry) => entry !== capture));
    await this.#showConflict(key, async () => {
      const restoredCapture = await callApi("post", "/api/captures/{key}/undo", {
        path: { key },
        body: { revision },
      }).catch((error) => {
        if (!isTransientError(error)) removeFromStack();
        throw error;
      });
      removeFromStack();
      // An earlier label of the same part is now the next to undo.
      const earlierEntry = this.#undoStack.findLast((entry) => entry.key === key);
      if (earlierEntry) earlierEntry.revision = restoredCapture.revision;
      const drawing = getSavedDrawing(capture);
      if (!restoredCapture.label && drawing.boxes.length && !this.editor.drafts.get(key))
        this.editor.drafts.set(key, drawing);
      const label = formatCaptureLabel(restoredCapture) ?? t("label.none");
      showToast("success", t("review.undone", { part: formatCaptureName(capture), label }));
      this.#selectByIndex(this.#storeCapture(restoredCapture));
    });
  }

  /** If `request` conflicts with another user's label, displays that label. @param {string} key @param {() => Promise<void>} request */
  async #showConflict(key, request) {
    try {
      await request();
    } catch (error) {
      if (hasStatus(error, 409)) this.#selectByIndex(this.#storeCapture(await fetchCapture(key)));
      throw error;
    }
  }

  #render() {
    const capture = this.#current;
    const thumbnails = this.#renderThumbnails(this.#captures);
    this.#captures.forEach(({ key }, index) => {
      thumbnails[index].ariaCurrent = `${key === capture?.key}`;
      thumbnails[index].classList.toggle("unsaved", Boolean(this.editor.drafts.get(key)));
    });
    setChildren(this.filmstrip, thumbnails);
    setChildren(
      this.#summary,
      capture && [
        this.#renderSummary(capture),
        capture.label && this.editor.drafts.get(capture.key) && this.#renderDraftNotice(),
      ],
    );
    setChildren(
      this.#boxControl,
      this.#renderBoxControl(Boolean(capture?.verdict?.defects.length), this.editor.drawing),
    );
    setChildren(
      this.#labelButtons,
      capture && !hasSeveralViews(capture) && this.#renderLabelButtons(this.#kinds, this.#grades),
    );
    this.#labelButtons.disabled = this.#excludeButton.disabled = !this.#hasBeenSeen;
    this.#undoButton.disabled = !this.#getUndoTarget();
  }
}
