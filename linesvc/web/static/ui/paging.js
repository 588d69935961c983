// Paging and search, so that no list ends silently.

import { requestRefresh } from "../api/polling.js";
import { formatNumber } from "../i18n/format.js";
import { t } from "../i18n/messages.js";
import { createIconButton } from "./actions.js";
import { h, setChildren } from "./dom.js";

const SEARCH_DELAY_MS = 300;

/** Holds the position in a list. Changing it refreshes the view, whose loader calls `loadPage`. */
export class Pager {
  offset = 0;
  #rangeLabel = h("span.hint");
  #previousButton = createIconButton("previous", t("paging.previous"), () =>
    this.setOffset(this.offset - this.pageSize),
  );
  #nextButton = createIconButton("next", t("paging.next"), () => this.setOffset(this.offset + this.pageSize));
  element = h(
    ".pager",
    { hidden: true },
    this.#rangeLabel,
    h(".button-group", this.#previousButton, this.#nextButton),
  );

  /** @param {number} pageSize */
  constructor(pageSize) {
    this.pageSize = pageSize;
  }

  /** @param {number} offset */
  setOffset(offset) {
    this.offset = Math.max(0, offset);
    this.#nextButton.disabled = true; // until it is known that another page follows
    requestRefresh();
  }

  /**
   * @template T
   * @param {(range: { offset: number, limit: number }) => Promise<T[] | { total: number, items: T[] }>} load
   */
  async loadPage(load) {
    const { offset, pageSize } = this;
    const result = await load({ offset, limit: pageSize + 1 });
    const { total, items } = Array.isArray(result) ? { total: null, items: result } : result;
    const pageItems = items.slice(0, pageSize);
    if (!items.length && offset) this.setOffset(offset - pageSize);
    this.#previousButton.disabled = !offset;
    this.#nextButton.disabled = items.length <= pageSize;
    this.element.hidden = !offset && items.length <= pageSize;
    const range = `${formatNumber(offset + 1)}–${formatNumber(offset + pageItems.length)}`;
    setChildren(this.#rangeLabel, total === null ? range : `${range} / ${formatNumber(total)}`);
    return pageItems;
  }

  /** Returns an input that goes back to the first page when it changes. @param {string} label */
  createSearchInput(label, type = "search") {
    let timer = 0;
    const oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.setOffset(0), SEARCH_DELAY_MS);
    };
    return h("input", { type, placeholder: label, ariaLabel: label, maxLength: 100, oninput });
  }
}
