// Progress of the training job.

import { callApi } from "../../api/client.js";
import { hasWriteAccess } from "../../api/session.js";
import { t } from "../../i18n/messages.js";
import { createActionButton } from "../../ui/actions.js";
import { createDetailedText, createNotice } from "../../ui/components.js";
import { h, setChildren } from "../../ui/dom.js";

const POLL_INTERVAL_MS = 700;

/** @param {Schemas["RetrainingRequest"]} body */
export const startTraining = (body) => callApi("post", "/api/retraining", { body });

/**
 * Shows a progress bar while a job runs. Otherwise it shows `idleContent`, and why this recipe's last job failed.
 * @param {View} view
 * @param {number} recipeNumber
 * @param {Child} idleContent
 */
export function createJobPanel(view, recipeNumber, idleContent) {
  const container = h(".stack.job-panel");
  const progressBar = h("progress");
  const stageLabel = h("span");
  const cancelButton = createActionButton("", () => callApi("delete", "/api/retraining"), t("common.cancel"));
  const progressRow = h(".row", stageLabel, hasWriteAccess() && cancelButton);

  /** @param {Schemas["RetrainingJob"] | null} job */
  function renderJob(job) {
    container.classList.toggle("running", job?.state === "running");
    if (job?.state !== "running") {
      const hasFailed = job?.recipe === recipeNumber && job.error;
      const failure = hasFailed && createNotice("error", createDetailedText(t("job.failed"), job.error));
      return setChildren(container, failure, idleContent);
    }
    const title = job.recipe === recipeNumber ? t("job.running") : t("job.other", { number: job.recipe });
    setChildren(stageLabel, createDetailedText(title, job.stage));
    if (job.total > 1) progressBar.value = job.done / job.total;
    else progressBar.removeAttribute("value");
    setChildren(container, progressRow, progressBar);
  }

  view.followData(() => callApi("get", "/api/retraining"), renderJob, POLL_INTERVAL_MS);
  return container;
}
