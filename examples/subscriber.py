"""Sorts parts by linesvc's ZeroMQ verdicts. It needs only pyzmq: copy it, and replace `execute_action`.

ZeroMQ drops messages without notification, so a part is released only on its own `pass`. A heartbeat
timeout, a gap in the part numbers and a new run all divert parts.
"""

import argparse
import json
from contextlib import suppress

import zmq
import zmq.auth

HEARTBEAT_TIMEOUT_MS = 1000


def execute_action(action):
    print(action, flush=True)


def sort_parts(subscriber):
    run_id, last_part, not_ready_reason = None, 0, None
    while True:
        if not subscriber.poll(HEARTBEAT_TIMEOUT_MS):
            not_ready_reason = update_readiness(not_ready_reason, "heartbeat timeout")
            continue
        topic, body = subscriber.recv_multipart()
        message = json.loads(body)
        is_heartbeat = topic == b"heartbeat"  # its `part` is the last one with a verdict
        preceding_part = message["part"] if is_heartbeat else message["part"] - 1
        if message["run"] != run_id:
            execute_action(f"divert every part on the belt: run {message['run']} is new")
        elif preceding_part > last_part:
            execute_action(f"divert parts {last_part + 1} to {preceding_part}: their verdicts were lost")
        run_id, last_part = message["run"], message["part"]

        if is_heartbeat:
            if not message["shadow"]:
                reason = None if message["ready"] else message["reason"]
                not_ready_reason = update_readiness(not_ready_reason, reason)
        elif message["shadow"]:
            execute_action(f"bypass part {last_part}: shadow mode")
        elif topic == b"pass":
            execute_action(f"release part {last_part} to lane {message['lane']}")
        else:
            reason = message["reason"] or message["verdict"]
            execute_action(f"divert part {last_part} to lane {message['lane']}: {reason}")


def update_readiness(previous_reason, reason):
    """Act on a change of the not-ready reason, which is None while ready. Return `reason`."""
    if reason != previous_reason:
        execute_action(f"divert every part: {reason}" if reason else "resume sorting")
    return reason


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", nargs="?", default="tcp://127.0.0.1:5556")
    parser.add_argument(
        "--curve", nargs=2, metavar=("LINE.key", "OWN.key_secret"), help="files from `linesvc keys zeromq`"
    )
    arguments = parser.parse_args()
    subscriber = zmq.Context().socket(zmq.SUB)
    if arguments.curve:
        server_keys, client_keys = map(zmq.auth.load_certificate, arguments.curve)
        subscriber.curve_serverkey = server_keys[0]
        subscriber.curve_publickey, subscriber.curve_secretkey = client_keys
    # A subscriber only reads, so without pings it would never detect a broken connection and reconnect.
    subscriber.heartbeat_ivl = HEARTBEAT_TIMEOUT_MS
    subscriber.heartbeat_timeout = 3 * HEARTBEAT_TIMEOUT_MS
    subscriber.subscribe("")
    subscriber.connect(arguments.address)
    sort_parts(subscriber)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
