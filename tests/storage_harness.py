"""Fills a data directory through the recorder's database writer, without a running line."""

import time

import numpy as np

from linesvc.results import Verdict
from linesvc.services.context import UserContext
from linesvc.simulation.harness import create_isolated_config
from linesvc.storage.captures import get_retention_reason
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.database_writer import DatabaseWriter
from linesvc.storage.lot import read_current_lot
from linesvc.storage.verdicts import format_key


def generate_noise_image(seed, shape=(30, 40), dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype)


class StorageHarness:
    def __init__(self, data_directory, **settings):
        data_directory.mkdir(exist_ok=True)
        self.config = create_isolated_config(data_directory, **{"recording": {"sample": 0}} | settings)
        self.data_directory = DataDirectory(self.config)
        self.writer = DatabaseWriter(self.config)
        self.engineer = UserContext(self.data_directory, "engineer", "engineer")
        self.operator = UserContext(self.data_directory, "operator", "operator")
        self.run, self.part = "abc", 0

    def create_recipe(self, model_path=None, name="Tile"):
        """Create recipe 1, with `model_path` as its active version if given. Return self."""
        recipes = self.data_directory.recipes
        recipes.create_recipe(1, name)
        if model_path:
            recipes.promote_version(1, recipes.add_version(1, model_path, "test").number)
        return self

    def queue_verdict(self, verdict="pass", image=None, **fields):
        """Queue the next part's verdict, and its `image` if given, without writing to the database."""
        self.part += 1
        score = 1.0 if verdict == "pass" else 9.0
        defaults = {"recipe": 1, "version": 1, "threshold": 5.0, "score": score, "time": time.time()}
        defaults["lot"] = read_current_lot(self.data_directory.disk).name
        message = Verdict(verdict=verdict, run=self.run, part=self.part, **defaults | fields)
        self.writer.pending_verdicts.append(message)
        if image is not None:
            size_bytes = self.writer.captures.write_image(message, image)
            retention_reason = get_retention_reason(message, self.config.recording)
            self.writer.pending_images.append((message, retention_reason, size_bytes))
        return message

    def record_capture(self, verdict="pass", image=None, **fields):
        """Store the next part's verdict and image, and return the capture's key."""
        self.queue_verdict(verdict, generate_noise_image(self.part) if image is None else image, **fields)
        self.writer.write_pending()
        return format_key(self.run, self.part)

    def count_verdicts(self):
        with self.data_directory.database.open_connection() as connection:
            return connection.execute("SELECT count(*) FROM verdicts").fetchone()[0]
