"""Tells whether a new product's parts cover its printed faces. A child process counts them as they come."""

import subprocess
import threading
from typing import IO

import msgspec
from msgspec import Struct, field

from linesvc.child_process import start_child_process
from linesvc.config import Config
from linesvc.services.recipes import require_recipe
from linesvc.services.teaching import list_training_keys
from linesvc.storage.data_directory import DataDirectory

WORKER_MODULE = "linesvc.services.face_coverage_worker"  # Started by name: it fits a localizer.


class FaceCoverage(Struct, kw_only=True):
    part_count: int = field(name="parts", default=0)  # that have been examined
    pending_count: int = field(name="pending", default=0)
    face_count: int = field(name="faces", default=0)
    sample_counts: list[int] = field(name="samples", default_factory=list)
    singleton_count: int = field(name="single", default=0)  # faces that were seen only once
    unseen_fraction: float = 1.0  # the estimated fraction of future parts with a face not yet seen
    is_repeating: bool = field(name="repeating", default=False)  # training would use templates
    is_complete: bool = field(name="complete", default=False)


class FaceCoverageSpec(Struct, frozen=True):
    config: Config
    recipe_number: int


class _CountingProcess:
    def __init__(self, spec: FaceCoverageSpec) -> None:
        self.coverage = FaceCoverage()
        self.process = start_child_process(
            WORKER_MODULE, spec, single_threaded=True, outlive_thread=True, stdout=subprocess.PIPE
        )
        threading.Thread(target=self._read_results, args=(self.process.stdout,), daemon=True).start()

    def _read_results(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self.coverage = msgspec.json.decode(line, type=FaceCoverage)


class FaceCoverageMonitor:
    """Runs a process for each view of the product that was last asked about. An idle one exits."""

    def __init__(self, data_directory: DataDirectory) -> None:
        self._data_directory = data_directory
        self._processes: dict[int, _CountingProcess] = {}  # by recipe number
        self._lock = threading.Lock()

    def get_coverage(self, recipe_number: int) -> FaceCoverage:
        data_directory, config = self._data_directory, self._data_directory.config
        require_recipe(data_directory, recipe_number)
        part_count = len(list_training_keys(data_directory, recipe_number))
        with self._lock:
            for number in list(self._processes):
                if config.get_product_number(number) != config.get_product_number(recipe_number):
                    self._processes.pop(number).process.kill()
            current = self._processes.get(recipe_number)
            coverage = current.coverage if current else FaceCoverage()
            if part_count != coverage.part_count and (not current or current.process.poll() is not None):
                self._processes[recipe_number] = _CountingProcess(FaceCoverageSpec(config, recipe_number))
        return msgspec.structs.replace(coverage, pending_count=max(0, part_count - coverage.part_count))
