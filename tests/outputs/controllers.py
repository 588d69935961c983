"""Third-party PLC simulators on loopback: snap7's server and cpppo's EtherNet/IP controller.

Each exposes a `PlcMemory`, on which a simulated PLC program runs.
"""

import logging
import mmap
import socket
import subprocess
import sys
from pathlib import Path

from linesvc.config.outputs import LogixConfig, S7Config
from linesvc.outputs.register_map import COMMAND_REGISTERS, PROCESS_IMAGE_NAMES, S7_IMAGE_OFFSET
from linesvc.simulation.daemon import find_free_ports
from linesvc.simulation.plc_links import PlcMemory
from tests.support import wait_until

HOST = "127.0.0.1"


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


class Controller:
    """Its memory is retained between `stop` and `start`, as across a network outage."""

    output_name: str

    def __init__(self, buffer):
        self.memory = PlcMemory(buffer)
        (self.port,) = find_free_ports(1)
        self.settings = {"enabled": True, "host": HOST, "port": self.port}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class S7Controller(Controller):
    output_name = "s7"

    def __init__(self, work_directory, buffer=None):
        super().__init__(buffer or bytearray(PlcMemory.SIZE))

    def start(self):
        import snap7

        logging.getLogger("snap7").setLevel(logging.CRITICAL)
        self.server = snap7.Server(log=False)
        self.server.register_area(snap7.SrvArea.DB, S7Config().db, self.memory.buffer)
        self.server.start_to(HOST, self.port)

    def stop(self):
        self.server.stop()


class LogixController(Controller):
    """cpppo runs in a child process, because its state is global. The tags are in a shared file."""

    output_name = "logix"

    def __init__(self, work_directory):
        self._memory_path = work_directory / "logix-memory"
        self._memory_path.write_bytes(bytes(PlcMemory.SIZE))
        super().__init__(map_file(self._memory_path))

    def start(self):
        command = [sys.executable, "-m", "tests.outputs.controllers", self._memory_path, str(self.port)]
        self._process = subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port) or self._process.poll() is not None)
        assert self._process.poll() is None, "cpppo did not start"

    def stop(self):
        self._process.kill()
        self._process.wait()


CONTROLLERS = {controller.output_name: controller for controller in (S7Controller, LogixController)}


def map_file(path):
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def run_cpppo(memory_path, port):
    import numpy as np
    from cpppo.server.enip import device
    from cpppo.server.enip.main import main

    config, words = LogixConfig(), np.frombuffer(map_file(memory_path), ">i2")
    tags = {
        config.command_tag: words[1 : 1 + len(COMMAND_REGISTERS)],
        config.status_tag: words[S7_IMAGE_OFFSET // 2 :][: len(PROCESS_IMAGE_NAMES)],
    }

    class SharedAttribute(device.Attribute):
        def __getitem__(self, key):
            return tags[self.name][key].tolist()

        def __setitem__(self, key, value):
            tags[self.name][key] = value

    definitions = [f"{name}=INT[{len(values)}]" for name, values in tags.items()]
    main(["--no-udp", "--no-config", "--address", f"{HOST}:{port}", *definitions], SharedAttribute)


if __name__ == "__main__":
    run_cpppo(Path(sys.argv[1]), sys.argv[2])
