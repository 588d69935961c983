"""Drives a running daemon as an output process does, and reads what it stored."""

import time

import zmq

from linesvc.ipc import encode_message, get_endpoint
from linesvc.ipc_messages import Trigger
from linesvc.storage.database import Database
from linesvc.storage.verdicts import select_captures

_sockets = {}  # by daemon process; one connection keeps the messages in order


def send_message(daemon, message):
    if daemon.process not in _sockets:
        _sockets[daemon.process] = socket = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger = 0
        socket.connect(get_endpoint(daemon.config.data_dir))
    _sockets[daemon.process].send(encode_message(message))


def trigger_parts(daemon, part_count=1):
    """Send software triggers, each after the previous verdict, and return the verdicts."""
    start_index = len(daemon.verdicts)
    for plc_id in range(start_index + 1, start_index + part_count + 1):
        send_message(daemon, Trigger(plc_id=plc_id, timestamp=time.monotonic()))
        daemon.wait_for_verdicts(plc_id)
    return daemon.verdicts[start_index:]


def read_stored_captures(daemon):
    with Database(daemon.config.data_dir).open_connection() as connection:
        return list(select_captures(connection, "ORDER BY v.id"))
