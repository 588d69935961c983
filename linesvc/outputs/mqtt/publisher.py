"""The MQTT process: publishes verdicts at least once, and the status, alarms and lot totals as retained."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.json import encode as encode_json

from linesvc.config import Config
from linesvc.ipc import IpcChannel
from linesvc.ipc_messages import Heartbeat, Stop
from linesvc.outputs.line_state import LineState
from linesvc.outputs.mqtt.connection import MAX_IN_FLIGHT_COUNT, BrokerConnection
from linesvc.outputs.mqtt.outbox import OUTBOX_FILE_NAME, LotTotals, Outbox
from linesvc.reasons import ReasonCode, get_reason_number
from linesvc.results import Verdict

LOT_PUBLISH_INTERVAL_S = 1.0
FLUSH_TIMEOUT_S = 1.0
OFFLINE_STATUS = {"online": False, "ready": False}


def run_process(channel: IpcChannel) -> None:
    line_state = LineState.from_channel(channel)
    publisher = MqttPublisher(channel.config, line_state)
    while not isinstance(message := channel.receive(), Stop):
        if isinstance(message, Verdict):
            publisher.publish_verdict(message)
        else:
            if isinstance(message, Heartbeat):
                line_state.handle_message(message)
            publisher.run_periodic_tasks()
    publisher.close()


class MqttPublisher:
    def __init__(self, config: Config, line_state: LineState) -> None:
        self._config, self._line_state = config.outputs.mqtt, line_state
        self._broker = BrokerConnection(self._config, "status", encode_json(OFFLINE_STATUS))
        self._outbox_ids: dict[int, int | None] = {}  # of the unacknowledged packets, by packet id
        self._last_sent_id = 0
        self._retained_payloads: dict[str, tuple[int, bytes]] = {}  # topic to connection count and payload
        self._unpublished_totals: dict[str, LotTotals] = {}
        self._next_lot_publish_at = 0.0
        self._storage_error: str | None = None
        self._outbox_path = config.data_dir / OUTBOX_FILE_NAME
        with self._handle_storage_errors():
            self._outbox = Outbox(self._outbox_path, self._config.max_queued)

    def publish_verdict(self, verdict: Verdict) -> None:
        payload = encode_json(verdict)
        for _ in range(2):  # again after a storage error, which replaces the outbox
            with self._handle_storage_errors():
                self._outbox.append_message(payload)
                self._send_queued_verdicts()
                totals = self._outbox.add_to_lot_totals(verdict)
                self._outbox.commit()
                self._unpublished_totals[verdict.lot] = totals
                return

    def run_periodic_tasks(self) -> None:
        self._update_outbox()
        self._publish_retained("status", self._describe_status())
        self._publish_retained("alarms", self._describe_alarms())
        if time.monotonic() >= self._next_lot_publish_at:
            self._publish_lot_totals()
        self._line_state.set_alarm(ReasonCode.BROKER_UNREACHABLE, self._describe_fault())

    def close(self) -> None:
        """Whatever the broker has not acknowledged within `FLUSH_TIMEOUT_S` is sent at the next start."""
        self._publish_lot_totals()
        self._publish_retained("status", OFFLINE_STATUS)
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while self._outbox_ids and self._broker.is_connected and time.monotonic() < deadline:
            time.sleep(0.005)
            self._update_outbox()
        if not self._outbox_ids:  # otherwise the broker publishes the last will when this process exits
            self._broker.close()
        self._outbox.close()

    def _update_outbox(self) -> None:
        with self._handle_storage_errors():
            for packet_id in self._broker.pop_acknowledged_ids():
                if outbox_id := self._outbox_ids.pop(packet_id, None):
                    self._outbox.delete_message(outbox_id)
            self._send_queued_verdicts()
            self._outbox.commit()
        if not self._outbox.count:
            self._outbox.dropped_count = 0

    def _send_queued_verdicts(self) -> None:
        if self._broker.is_connected:
            free_count = max(0, MAX_IN_FLIGHT_COUNT - len(self._outbox_ids))
            for outbox_id, payload in self._outbox.read_messages(self._last_sent_id, free_count):
                self._outbox_ids[self._broker.publish("verdict", payload)] = self._last_sent_id = outbox_id

    def _publish_retained(self, topic: str, content: object) -> None:
        """Publish `content` if it has changed, or if the broker may have lost it."""
        state = self._broker.connection_count, encode_json(content)
        if self._broker.is_connected and state != self._retained_payloads.get(topic):
            self._retained_payloads[topic] = state
            self._outbox_ids[self._broker.publish(topic, state[1], retain=True)] = None

    def _publish_lot_totals(self) -> None:
        """Publish each lot that has changed, oldest first, so that a finished lot's final totals are sent."""
        self._next_lot_publish_at = time.monotonic() + LOT_PUBLISH_INTERVAL_S
        if self._broker.is_connected and self._unpublished_totals:
            all_totals = sorted(self._unpublished_totals.values(), key=lambda totals: totals.last_time)
            for totals in all_totals:
                self._publish_retained("lot", totals)
            self._unpublished_totals = {all_totals[-1].lot: all_totals[-1]}

    def _describe_status(self) -> dict[str, object]:
        line_state, heartbeat = self._line_state, self._line_state.heartbeat
        reason = line_state.not_ready_reason
        return {
            "online": True,
            "ready": line_state.is_ready,
            "reason": reason and reason.message,
            "reason_code": reason and reason.code,
            "shadow": heartbeat.shadow,
            "run": heartbeat.run,
            "recipe": line_state.active_recipe,
            "version": heartbeat.version,
            "lot": heartbeat.lot,
        }

    def _describe_alarms(self) -> list[dict[str, object]]:
        heartbeat = self._line_state.heartbeat
        return [
            {"name": name, "code": code, "number": get_reason_number(code), "message": heartbeat.alarms[name]}
            for name, code in heartbeat.alarm_codes.items()
        ]

    def _describe_fault(self) -> str | None:
        config, messages = self._config, []
        if error := self._broker.error:
            messages.append(
                f"Verdicts are queued for the broker {config.host}:{config.broker_port}: {error}."
            )
        if self._outbox.dropped_count:
            messages.append(f"The oldest were dropped, because `max_queued` is {config.max_queued}.")
        if self._storage_error:
            messages.append(
                f"Cannot use {self._outbox_path}: {self._storage_error}. Until a restart, verdicts are queued"
                " in memory, and lot totals count from 0."
            )
        return " ".join(messages) or None

    @contextmanager
    def _handle_storage_errors(self) -> Iterator[None]:
        """Continue with an outbox in memory, so that a full disk does not stop the delivery."""
        try:
            yield
        except sqlite3.Error as error:
            self._storage_error = str(error)
            self._outbox = Outbox(":memory:", self._config.max_queued)
            self._outbox_ids, self._last_sent_id = dict.fromkeys(self._outbox_ids), 0
