// Live view: the line's state, the last reject and the shift's metrics, sized for reading at a distance.

import { callApi } from "../../api/client.js";
import { STATUS_TIMEOUT_MS, getConnection } from "../../api/line_status.js";
import { startPolling } from "../../api/polling.js";
import { formatAge, formatNumber, formatPercent, formatShortTime } from "../../i18n/format.js";
import { t } from "../../i18n/messages.js";
import { formatCaptureName, summarizeVerdict } from "../../i18n/verdicts.js";
import { createAnnotatedImage, createLazyImage, createThumbnailLink } from "../../images/thumbnails.js";
import {
  createBadge,
  createCard,
  createEmptyState,
  createMetric,
  createNotice,
} from "../../ui/components.js";
import { h, memoizeItems, memoizeRender, setChildren } from "../../ui/dom.js";
import { getViewUrl } from "../../ui/navigation.js";
import { createStateBanner, describeLineState, describeReason } from "../shared/line_state.js";
import { createVerdictFields } from "../shared/verdict_fields.js";
import { createShiftControls } from "./shift.js";

const POLL_INTERVAL_MS = 500;
const REJECT_SIDE_PX = 960;
const LATEST_PART_SIDE_PX = 480;
const EARLIER_REJECT_COUNT = 6;
const LONG_REASON_LENGTH = 22;

/** @typedef {Schemas["Dashboard"]} Dashboard */

/** @param {View} view */
export function renderLiveView(view) {
  const bannerContainer = h(".banner-container");
  const alarmList = h(".alarms", { role: "alert" });
  const rejectContainer = h(".last-reject");
  const ageLabel = h("time");
  const latestPartCard = h("section.card.latest-part");
  const metricGrid = h(".metrics");
  const rejectStrip = h(".rejects");
  const shiftControls = createShiftControls(view);
  const renderBanner = memoizeRender(createStateBanner);
  const renderAlarms = memoizeItems(createAlarm);
  const renderLastReject = memoizeRender((/** @type {Dashboard["last_reject"]} */ capture) =>
    createLastReject(capture, ageLabel),
  );
  let latestRequestNumber = 0;
  let displayedRequestNumber = 0;
  // The image loads in the background, and is displayed together with its verdict.
  const showLatestPart = memoizeRender(async (/** @type {Dashboard["last"]} */ capture) => {
    const requestNumber = ++latestRequestNumber;
    const content = await loadLatestPart(
      capture,
      () => requestNumber === latestRequestNumber && !view.signal.aborted,
    );
    if (requestNumber < displayedRequestNumber) return;
    displayedRequestNumber = requestNumber;
    setChildren(latestPartCard, content);
  });
  const renderRejects = memoizeItems(createRejectThumbnail);
  /** @type {Dashboard | undefined} */
  let latestDashboard;

  /** @param {Dashboard} dashboard */
  function renderDashboard(dashboard) {
    const { status, last_reject: lastReject } = (latestDashboard = dashboard);
    const alarms = Object.entries(status.alarms).map(([name, message]) => ({
      code: status.alarm_codes[name],
      message,
    }));
    const earlierRejects = dashboard.rejects.filter(({ key }) => key !== lastReject?.key);
    setChildren(alarmList, renderAlarms(alarms));
    setChildren(ageLabel, lastReject && formatAge(dashboard.time - lastReject.verdict.time));
    setChildren(rejectContainer, renderLastReject(lastReject));
    setChildren(metricGrid, createShiftMetrics(dashboard));
    setChildren(rejectStrip, renderRejects(earlierRejects.slice(0, EARLIER_REJECT_COUNT)));
    shiftControls.setLot(dashboard.lot);
    showLatestPart(dashboard.last);
  }

  setChildren(
    view.root,
    bannerContainer,
    alarmList,
    h(".columns", rejectContainer, h(".sidebar", latestPartCard, metricGrid)),
    h("footer", rejectStrip, shiftControls.element),
  );
  view.followData(
    () => callApi("get", "/api/live", { timeoutMs: STATUS_TIMEOUT_MS }),
    renderDashboard,
    POLL_INTERVAL_MS,
  );
  // Separate from the dashboard, so that its failure cannot hide a change of state.
  startPolling(view.signal, POLL_INTERVAL_MS / 2, async () => {
    const description = describeLineState(getConnection());
    const product = latestDashboard && getConnection().isConnected ? describeProduct(latestDashboard) : null;
    setChildren(bannerContainer, description && renderBanner(description, product));
  });
}

/** @param {Dashboard} dashboard */
function describeProduct({ status: { recipe: number, version }, recipe_name: name, lot }) {
  const details = [
    t("recipe.number", { number }),
    version && t("version.name", { version }),
    lot && t("lot.name", { lot }),
  ];
  return number ? { name: name ?? "", details: details.filter(Boolean).join(" · ") } : null;
}

/** @param {{ code: ReasonCode, message: string }} alarm */
const createAlarm = ({ code, message }) => createNotice("warning", describeReason(code, message));

/** @param {Dashboard["last_reject"]} capture @param {HTMLElement} ageLabel */
function createLastReject(capture, ageLabel) {
  const title = t("live.last_reject");
  if (!capture) return createCard(title, createEmptyState(t("live.no_rejects")));
  const reason = summarizeVerdict(capture.verdict);
  return h(
    "a.card",
    { href: getViewUrl("review", { key: capture.key }) },
    h("h2", title, ageLabel),
    h(`strong.reason${reason.length > LONG_REASON_LENGTH ? ".long" : ""}`, reason),
    h(".evidence", createLazyImage(capture, REJECT_SIDE_PX), createVerdictFields(capture.verdict)),
  );
}

/** @param {Dashboard["last"]} capture @param {() => boolean} isNeeded */
async function loadLatestPart(capture, isNeeded) {
  if (!capture) return createEmptyState(t("live.no_parts"));
  const { verdict } = capture;
  const text = h(
    ".summary",
    h("h2", t("live.latest_part")),
    createBadge(verdict.verdict),
    h("b", summarizeVerdict(verdict)),
    h("small", `${formatCaptureName(capture)} · ${t("field.lane")} ${verdict.lane}`),
  );
  return [text, h(".image-frame", await createAnnotatedImage(capture, LATEST_PART_SIDE_PX, isNeeded))];
}

/** @param {Schemas["Capture"]} capture */
const createRejectThumbnail = (capture) =>
  createThumbnailLink(capture, h("b", summarizeVerdict(capture.verdict)));

/** @param {Dashboard} dashboard */
function createShiftMetrics({
  totals,
  shift: shiftStart,
  status,
  parts_a_minute: rate,
  latency_p99_ms: latencyMs,
}) {
  const count = totals?.parts ?? 0;
  return [
    createMetric(
      t("metric.yield"),
      formatPercent(totals?.yield),
      shiftStart
        ? t("live.parts_since", { count, time: formatShortTime(shiftStart) })
        : t("part.count", { count }),
    ),
    createMetric(
      t("metric.rejected"),
      formatNumber(totals?.reject),
      `${t("outcome.uninspected")}: ${formatNumber(totals?.uninspected)}`,
    ),
    createMetric(t("metric.rate"), formatNumber(rate), t("live.per_minute")),
    createMetric(
      t("metric.latency"),
      [formatNumber(latencyMs), h("em", "ms")],
      t("live.deadline", { count: Math.round(status.deadline_ms) }),
    ),
  ];
}
