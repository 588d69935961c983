// What an operator can do when the line is not ready, or has an alarm.

import { t } from "./messages.js";

/** @type {Partial<Record<MessageKey, ReasonCode[]>>} */
const CODES_BY_REMEDY = {
  "remedy.wait": ["starting", "camera_starting"],
  "remedy.automatic": ["no_heartbeat", "no_worker", "process_failed"],
  "remedy.shadow": ["shadow_mode"],
  "remedy.choose_recipe": [
    "no_recipe_selected",
    "recipe_unavailable",
    "recipe_not_trained",
    "model_load_failed",
  ],
  "remedy.correct_rules": ["unknown_lane_grade", "invalid_rules"],
  "remedy.check_camera": ["camera_fault"],
  "remedy.clean_optics": ["optics_fault", "optics_warning"],
  "remedy.check_product": ["consecutive_rejects"],
  "remedy.run_reference": ["shade_drift"],
  "remedy.previous_kept": ["model_activation_failed", "rules_activation_failed"],
  "remedy.check_connection": ["plc_silent", "io_module_fault", "plc_unreachable", "broker_unreachable"],
  "remedy.check_sensor": ["count_mismatch"],
  "remedy.storage": ["disk_slow", "disk_full", "database_write_failed", "database_corrupt"],
};

/** @param {ReasonCode} code */
export function getRemedy(code) {
  const [key] = Object.entries(CODES_BY_REMEDY).find(([, codes]) => codes.includes(code)) ?? [
    "remedy.call_engineer",
  ];
  return t(/** @type {MessageKey} */ (key));
}
