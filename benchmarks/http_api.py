"""CPU time of the HTTP API's calls, in process, at a usual size and at ten times that.

python benchmarks/http_api.py [SCALE ...]

Scale 1 is one shift of 96,000 verdicts, 5,000 labels, and frames of 1142 x 1459.
"""

import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from fastapi.testclient import TestClient

from linesvc.reasons import ReasonCode
from linesvc.results import Defect, Pose, Verdict
from linesvc.simulation.harness import create_isolated_config
from linesvc.storage import capture_index, verdicts
from linesvc.storage.audit_log import AuditEntry
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.documents import encode_document
from linesvc.storage.labels import Annotation, Label
from linesvc.storage.shifts import SECONDS_PER_HOUR
from linesvc.web.app import create_app
from linesvc.web.line_monitor import LineMonitor

BATCH_PART_COUNT = 2_000
BATCH_COUNT = 48
LABEL_COUNT = 5_000
FRAME_SHAPE = 1459, 1142
DURATION_S = 8 * SECONDS_PER_HOUR


def generate_verdicts(start_time, interval_s):
    rng = np.random.default_rng(0)
    for part in range(1, BATCH_PART_COUNT + 1):
        verdict = Verdict(
            verdict="pass",
            run="r0",
            part=part,
            recipe=1,
            version=1,
            model="0123456789ab",
            time=start_time + part * interval_s,
            score=rng.uniform(0, 5),
            threshold=5.0,
            latency_ms=rng.lognormal(3.5, 0.4),
            pose=Pose(x=571, y=729, width=1100, height=1400, angle=rng.normal()),
            face=part % 48 + 1,
            lane=1,
        )
        if part % 10 == 0:
            position = rng.random(), rng.random()
            defect = Defect(
                box=(1, 1, 9, 9), area_px=64, zone="face", kind="spot", strength=9, position=position
            )
            verdict.verdict, verdict.defects, verdict.lane = "reject", [defect], 2
            verdict.reason, verdict.reason_code = "spot", ReasonCode.DEFECT
        yield verdict


def add_verdicts(data_directory, scale):
    """Insert one batch as the recorder does, and copy it in SQL. Each copy has its own run and lot."""
    batch_duration_s = DURATION_S / (BATCH_COUNT * scale)
    batch = list(generate_verdicts(time.time() - DURATION_S - 60, batch_duration_s / BATCH_PART_COUNT))
    with closing(data_directory.database.connect()) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        verdicts.add_verdicts(connection, [(verdict, "lot 0") for verdict in batch], ["00:00"])
        for index in range(1, BATCH_COUNT * scale):
            connection.execute(
                "INSERT INTO verdicts (run, part, time, recipe, version, model, verdict, score, lot, detail)"
                " SELECT 'r' || ?1, part, time + ?2, recipe, version, model, verdict, score,"
                " 'lot ' || ?1, detail FROM verdicts WHERE id <= ?3",
                (index, index * batch_duration_s, BATCH_PART_COUNT),
            )
            connection.execute(
                "INSERT INTO tallies SELECT hour + ?2, 'lot ' || ?1, recipe, shift,"
                " parts, passed, rejected, counts FROM tallies WHERE lot = 'lot 0'",
                (index, -(-index * batch_duration_s // SECONDS_PER_HOUR) * SECONDS_PER_HOUR),
            )
        for verdict in batch:
            capture_index.add_image(connection, verdict, "reject" if verdict.defects else "sample", 1)
    return batch


def add_labels(data_directory, batch, scale):
    data_directory.labels.directory.mkdir()
    entries = []
    for index in range(LABEL_COUNT * scale):
        key, timestamp = f"old-{index}", batch[0].time + index / 10
        label = Label(
            key=key,
            recipe=1,
            image_file=f"{key}.png",
            digest=key,
            source="review",
            is_holdout=index % 5 == 0,
            verdict=batch[index % len(batch)],
            annotations=[
                Annotation(kind="good" if index % 3 else "crack", author="operator", time=timestamp)
            ],
        )
        (data_directory.labels.directory / f"{key}.json").write_bytes(encode_document(label))
        entries.append(
            AuditEntry(time=timestamp, author="operator", action="label", text=key, recipe=1, lot="")
        )
    data_directory.audit_log.append_lines(
        data_directory.audit_log.get_current_path().name, list(map(encode_document, entries))
    )


def add_images(data_directory, batch, scale):
    """Store six frames, and compress the last three. Return the time and the ratio of compression."""
    rng, store = np.random.default_rng(0), data_directory.captures
    height, width = (round(side * scale**0.5) for side in FRAME_SHAPE)
    veins = cv2.resize(rng.normal(170, 20, (40, 30)), (width, height), interpolation=cv2.INTER_CUBIC)
    image = (veins + rng.normal(0, 2, veins.shape)).clip(0, 255).astype(np.uint8)
    for verdict in batch[:6]:
        store.write_image(verdict, image)
    start_time = time.process_time()
    sizes = [store.compress_image(f"r0-{part}") for part in (4, 5, 6)]
    return 1000 * (time.process_time() - start_time) / 3, sizes[0] / image.nbytes


def measure_calls(directory, scale):
    data_directory = DataDirectory(create_isolated_config(directory))
    data_directory.recipes.create_recipe(1, "Tile")
    batch = add_verdicts(data_directory, scale)
    add_labels(data_directory, batch, scale)
    compression_ms, compression_ratio = add_images(data_directory, batch, scale)
    print(f"Scale {scale}: compression takes {compression_ms:.0f} ms, to {compression_ratio:.0%} of the size")
    data_directory.accounts.add_account("engineer", "engineer")
    headers = {"authorization": f"Bearer {data_directory.accounts.open_session('engineer')}"}
    app = create_app(data_directory, LineMonitor(data_directory), print)
    client = TestClient(app, "http://127.0.0.1/api/", headers=headers, client=("127.0.0.1", 1))

    def measure_call(name, method, paths, body=None):
        times_ms = []
        for path in paths:
            start_time = time.process_time()
            client.request(method, path, json=body).raise_for_status()
            times_ms.append(1000 * (time.process_time() - start_time))
        print(f"  {name:32} {statistics.median(times_ms):6.0f} ms", flush=True)

    measure_call("first read of the labels", "GET", ["recipes/1"])
    for path in (
        *("status", "live", "recipes/1", "recipes/1/labels?search=crack", "recipes/1/teaching"),
        *("recipes/1/rules", "captures?lot=lot+1", "report", "report/groups?by=lot&search=1"),
        *("report/changes", "report/recurring"),
    ):
        measure_call(path, "GET", [path] * 3)
    measure_call("report/verdicts.csv", "GET", ["report/verdicts.csv"])
    for name, parts in (("uncompressed", (1, 2, 3)), ("compressed", (4, 5, 6))):
        for query in ("side=1280", "box=0,0,1000,800"):
            measure_call(f"{name} {query}", "GET", [f"captures/r0-{part}/image?{query}" for part in parts])
    measure_call("save a label", "PUT", [f"captures/r0-{part}/label" for part in (1, 2, 3)], {"kind": "good"})
    rules = {"quality": [{"name": "first", "lane": 11}]}
    measure_call("preview rules", "POST", ["recipes/1/rules/preview"] * 3, {"rules": rules})
    start_time = time.perf_counter()
    client.post("retraining", json={"recipe": 1}).raise_for_status()
    print(f"  {'start a retraining (elapsed)':32} {1000 * (time.perf_counter() - start_time):6.0f} ms")
    client.delete("retraining")


if __name__ == "__main__":
    for scale in map(int, sys.argv[1:] or (1, 10)):
        with tempfile.TemporaryDirectory() as scratch_directory:
            measure_calls(Path(scratch_directory), scale)
