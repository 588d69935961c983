"""Response times of the operator's page with a large database, and the page's effect on verdict latency.

python benchmarks/operator_page.py DIRECTORY prepare | views | disturbance | recording

`prepare` fills DIRECTORY with ten million verdicts (about 5 GB), which the other steps require.
"""

import argparse
import logging
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import msgspec
import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from linesvc.config.rules import Rules
from linesvc.image_io import encode_png, find_images, read_image
from linesvc.inspection.inspector import Inspector
from linesvc.results import Verdict
from linesvc.services.label_import_export import import_training_set
from linesvc.services.retraining import RetrainingJob, RetrainingManager
from linesvc.simulation.harness import create_isolated_config, run_simulated_line
from linesvc.simulation.tiles import DEFECT_KINDS, Product
from linesvc.storage import capture_index, verdicts
from linesvc.storage.audit_log import AuditEntry
from linesvc.storage.captures import get_retention_reason
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.documents import encode_document
from linesvc.storage.labels import Annotation, Label
from linesvc.storage.recipes import RecipeStore
from linesvc.storage.shifts import SECONDS_PER_HOUR, get_period
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from linesvc.web.urls import create_sign_in_link, get_page_url

PRODUCT = Product(1142, 1459)
HOUR_COUNT = 840
PARTS_PER_HOUR = 11_905
IMAGE_COUNT = 10_000  # fills most of the default recording.budget_gb
LABEL_COUNT = 5_000
RETRAINING_RECIPE = 1
HISTORY_RECIPE = 2  # owns the generated verdicts, images and labels


def get_settings(directory):
    return {
        "recipes": [
            {"number": RETRAINING_RECIPE, "model": directory / "model", "teaching": directory / "training"},
            {"number": HISTORY_RECIPE, "model": directory / "model"},
        ]
    }


def prepare_data(directory):
    if not (directory / "training").exists():
        PRODUCT.write_dataset(directory / "training", good_count=40)
        PRODUCT.write_dataset(directory / "tiles", 18, 2, first_number=100, write_masks=False)
    train_inspector(read_dataset(directory / "training")[:12], "linesvc").inspector.save(directory / "model")
    data_directory = DataDirectory(create_isolated_config(directory / "data", **get_settings(directory)))
    if not data_directory.database.path.exists():
        data_directory.recipes.import_from_config(data_directory.config.recipes[0])
        import_training_set(data_directory, RETRAINING_RECIPE)
        with closing(data_directory.database.connect()) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute("PRAGMA cache_size = -1000000")
            hour_verdicts = generate_hour_of_verdicts(directory)
            insert_verdicts(data_directory, connection, hour_verdicts)
            image = read_image(find_images(directory / "tiles")[0])
            add_captures(data_directory, connection, hour_verdicts, image)
            add_labels(data_directory, hour_verdicts, image)


def generate_hour_of_verdicts(directory):
    """Resample real inspection results, with random defect positions, defect kinds and latencies."""
    inspector, rng = Inspector.load(directory / "model"), np.random.default_rng(0)
    results = [inspector.inspect(read_image(path), Rules()) for path in find_images(directory / "tiles")]
    start_time = (time.time() // SECONDS_PER_HOUR - HOUR_COUNT) * SECONDS_PER_HOUR
    hour_verdicts = []
    for part_number in range(1, PARTS_PER_HOUR + 1):
        fields = msgspec.to_builtins(results[rng.integers(len(results))])
        for defect in fields["defects"]:
            x, y = int(rng.integers(1100)), int(rng.integers(1400))
            defect |= {"box": (x, y, x + 9, y + 9), "kind": str(rng.choice(DEFECT_KINDS))}
        fields |= {
            "pose": {"x": 571, "y": 729, "width": 1142, "height": 1459, "angle": 0},
            "run": "h0",
            "part": part_number,
            "plc_id": part_number,
            "recipe": HISTORY_RECIPE,
            "version": 1,
            "model": inspector.id,
            "time": start_time + (part_number - 1) * SECONDS_PER_HOUR / PARTS_PER_HOUR,
            "latency_ms": float(rng.lognormal(3.5, 0.4)),
            "grade": "ABC"[part_number % 3],
        }
        hour_verdicts.append(msgspec.convert(fields, Verdict))
    return hour_verdicts


def insert_verdicts(data_directory, connection, hour_verdicts):
    """Insert one hour as the recorder does, then copy it in SQL. Each copy has its own run and lot."""
    shifts = data_directory.config.recording.shifts
    verdicts.add_verdicts(connection, [(verdict, "lot 0") for verdict in hour_verdicts], shifts)
    shifted_columns = {
        "run": "'h' || ?1",
        "time": "time + ?1 * 3600",
        "plc_id": "(part + ?1 * ?2) % 65536",
        "lot": "'lot ' || ?1",
        "detail": "json_set(detail, '$.shift', ?3)",
    }
    columns = [row[1] for row in connection.execute("PRAGMA table_info(verdicts)") if row[1] != "id"]
    expressions = [shifted_columns.get(column, column) for column in columns]
    for hour_index in range(1, HOUR_COUNT):
        period = get_period(hour_verdicts[0].time + hour_index * SECONDS_PER_HOUR, shifts)
        connection.execute(
            f"INSERT INTO verdicts ({', '.join(columns)})"
            f" SELECT {', '.join(expressions)} FROM verdicts WHERE id <= ?2",
            (hour_index, PARTS_PER_HOUR, period.shift_start),
        )
        connection.execute(
            "INSERT INTO tallies SELECT ?3, 'lot ' || ?1, recipe, ?2, parts, passed, rejected, counts"
            " FROM tallies WHERE rowid = 1",
            (hour_index, *period),
        )
        if hour_index % 100 == 0:
            connection.commit()
    connection.commit()


def add_captures(data_directory, connection, hour_verdicts, image):
    """Add `IMAGE_COUNT` captures to the last hour, as hard links to one file."""
    captures, recording_config = data_directory.captures, data_directory.config.recording
    size_bytes = captures.write_image(hour_verdicts[0], image)
    source_path = captures.get_path("h0", 1).replace(data_directory.root.parent / "image.npy")
    for template in hour_verdicts[-IMAGE_COUNT:]:
        verdict = msgspec.structs.replace(template, run=f"h{HOUR_COUNT - 1}")
        path = captures.get_path(verdict.run, verdict.part)
        path.parent.mkdir(exist_ok=True)
        path.hardlink_to(source_path)
        capture_index.add_image(
            connection, verdict, get_retention_reason(verdict, recording_config), size_bytes
        )
    connection.commit()


def add_labels(data_directory, hour_verdicts, image):
    """Add `LABEL_COUNT` labels with their audit log entries. The images are hard links to one file."""
    source_path = data_directory.root.parent / "image.png"
    source_path.write_bytes(encode_png(image))
    label_directory, log_directory = data_directory.labels.directory, data_directory.audit_log.directory
    log_directory.mkdir(exist_ok=True)
    for index, verdict in enumerate(hour_verdicts[:LABEL_COUNT]):
        key = f"h0-{verdict.part}"
        timestamp = hour_verdicts[0].time + index * HOUR_COUNT * SECONDS_PER_HOUR / LABEL_COUNT
        label = Label(
            key=key,
            recipe=HISTORY_RECIPE,
            verdict=verdict,
            annotations=[
                Annotation(kind="good" if index % 3 else "crack", author="operator", time=timestamp)
            ],
            image_file=f"{key}.png",
            digest=key,
            source="review",
            is_holdout=index % 5 == 0,
        )
        (label_directory / label.image_file).hardlink_to(source_path)
        (label_directory / f"{key}.json").write_bytes(encode_document(label))
        entry = AuditEntry(
            time=timestamp, author="operator", action="label", text=f"Labelled {key}", recipe=HISTORY_RECIPE
        )
        with (log_directory / time.strftime("%Y-%m-%d.jsonl", time.gmtime(timestamp))).open("ab") as log_file:
            log_file.write(encode_document(entry) + b"\n")


@contextmanager
def run_line(directory, rate, recipe_number=RETRAINING_RECIPE):
    RecipeStore(directory / "data").select_recipe(recipe_number)
    settings = get_settings(directory)
    with run_simulated_line(directory, directory / "tiles", logging.ERROR, **settings) as (daemon, conveyor):
        daemon.wait_until_ready()
        conveyor.start(rate)
        collect_verdicts(daemon, 6)
        yield daemon


def collect_verdicts(daemon, duration_s, on_poll=lambda: None):
    daemon.drain_messages()
    daemon.verdicts = []
    end_time = time.monotonic() + duration_s
    daemon.wait_until(lambda: on_poll() or time.monotonic() > end_time)
    return daemon.verdicts


@contextmanager
def open_signed_in_page(config):
    """Start Chromium directly: Playwright starts a new session, and priorities apply only within one."""
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --remote-debugging-port=0"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile_directory,
        sync_playwright() as playwright,
    ):
        command = ["chromium", *flags.split(), f"--user-data-dir={profile_directory}"]
        chromium = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            port_path = Path(profile_directory, "DevToolsActivePort")
            while not port_path.exists() or not port_path.read_text():
                time.sleep(0.1)
            port = port_path.read_text().split()[0]
            browser = playwright.chromium.connect_over_cdp(f"http://127.0.0.1:{port}")
            page = browser.new_context(viewport={"width": 1600, "height": 900}).new_page()
            page.goto(create_sign_in_link(config))
            page.wait_for_selector(".banner.running, .banner.idle, .banner.alarm")
            yield page
        finally:
            chromium.terminate()
            chromium.wait()


def benchmark_views(directory):
    """Time each view's API requests in sequence (the page sends some in parallel), then its rendering."""
    midpoint = time.time() - HOUR_COUNT / 2 * SECONDS_PER_HOUR
    shift = get_period(midpoint, ["06:00", "14:00", "22:00"]).shift_start
    recipe_path, review_route = f"recipes/{HISTORY_RECIPE}", f"review?recipe={HISTORY_RECIPE}"
    recipe_paths, filter_paths = ["recipes", "status", recipe_path], ["status", "recipes"]
    views = {  # name: (route, selector that appears after rendering, API paths)
        "Live": ("live", ".latest-part .stage", ["live"]),
        "Review": (
            review_route,
            ".viewer .stage",
            [*recipe_paths, f"{recipe_path}/queue?limit=7", "captures/h0-1/image?side=1280"],
        ),
        "Labelled": (
            f"{review_route}&list=labels",
            ".viewer .stage",
            [*recipe_paths, f"{recipe_path}/labels?limit=8"],
        ),
        "Find by time": (
            f"find?before={midpoint}",
            ".grid .thumbnail",
            [f"captures?before={midpoint}&limit=19"],
        ),
        "Find by PLC id": ("find?plc_id=4711", ".grid .thumbnail", ["captures?plc_id=4711&limit=19"]),
        "Find rejects": ("find?verdict=reject", ".grid .thumbnail", ["captures?verdict=reject&limit=19"]),
        "Recipes": (
            f"recipes?recipe={HISTORY_RECIPE}",
            ".threshold-sweep",
            [*recipe_paths, f"{recipe_path}/versions/1"],
        ),
        "Report, a shift": (
            f"reports?period={shift}",
            ".tab .metrics",
            [*filter_paths, f"report?shift={shift}"],
        ),
        "Report, a lot": (
            "reports?period=all&lot=lot+9",
            ".tab .metrics",
            [*filter_paths, "report?lot=lot+9"],
        ),
        "Report, everything": ("reports?period=all", ".tab .metrics", [*filter_paths, "report"]),
    }
    with (directory / "data" / "verdicts.db").open("rb") as database_file:  # evict it from the page cache
        os.fsync(database_file.fileno())
        os.posix_fadvise(database_file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with run_line(directory, rate=200 / 60, recipe_number=HISTORY_RECIPE) as daemon:
        data_directory = DataDirectory(daemon.config)
        with data_directory.database.open_connection() as connection:
            print(f"{connection.execute('SELECT max(id) FROM verdicts').fetchone()[0]:,} verdicts")
        data_directory.accounts.add_account("script", "operator")
        headers = {"authorization": f"Bearer {data_directory.accounts.open_session('script')}"}
        client = httpx.Client(
            base_url=f"{get_page_url(daemon.config)}api", headers=headers, trust_env=False, timeout=60
        )

        def fetch_paths(paths):
            for path in paths:
                client.get(path).raise_for_status()

        for name, (_, _, paths) in views.items():
            print_response_times(name, [measure_call_ms(fetch_paths, paths) for _ in range(9)])
        keys = [capture["key"] for capture in client.get(f"{recipe_path}/queue?limit=9").json()]
        times_ms = [
            measure_call_ms(client.put, f"captures/{key}/label", json={"kind": "good"}) for key in keys
        ]
        print_response_times("Saving a label", times_ms)
        export_ms = measure_call_ms(client.get, f"report/verdicts.csv?shift={shift}")
        print(f"CSV export of one shift ({8 * PARTS_PER_HOUR:,} verdicts): {export_ms / 1000:.1f} s")
        with open_signed_in_page(daemon.config) as page:
            for name, (route, selector, _) in views.items():
                times_ms = [measure_render_ms(page, route, selector) for _ in range(3)]
                print(f"{name:20} render time: median {statistics.median(times_ms):4.0f} ms")


def print_response_times(name, times_ms):
    print(f"{name:20} response time: median {statistics.median(times_ms):4.0f} ms, max {max(times_ms):4.0f}")


def measure_call_ms(function, *args, **kwargs):
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return 1000 * (time.perf_counter() - start_time)


def measure_render_ms(page, route, selector):
    script = """async ([route, selector]) => {
        location.hash = `#/${route}`;
        const startTime = performance.now();
        while (!document.querySelector(selector)) await new Promise((resolve) => setTimeout(resolve, 2));
        return performance.now() - startTime;
    }"""
    page.wait_for_timeout(400)
    page.evaluate(script, ["accounts", ".view.accounts .card"])
    return page.evaluate(script, [route, selector])


def benchmark_interference(directory, rate=15, round_count=5, duration_s=20):
    """Alternate idle and loaded periods. The browser has idle priority, to approximate remote clients."""
    verdicts_by_condition, responses = {"idle": [], "loaded": []}, []
    with run_line(directory, rate) as daemon, open_signed_in_page(daemon.config) as first_page:
        manager = RetrainingManager(DataDirectory(daemon.config))
        pages = [first_page, *(first_page.context.new_page() for _ in range(4))]
        first_page.context.on("response", responses.append)
        line_pids = {
            daemon.process.pid,
            *(child.pid for child in psutil.Process(daemon.process.pid).children()),
        }

        def ensure_retraining():
            if (job := manager.get_latest_job()) is None or job.state != "running":
                assert job is None or job.state != "failed" or job.started_at < start_time, job.error
                manager.start_job(RetrainingJob(recipe=RETRAINING_RECIPE, username="benchmark"))

        start_time = time.time()
        for _ in range(round_count):
            for page in pages:
                page.goto("about:blank")
            verdicts_by_condition["idle"] += collect_verdicts(daemon, duration_s)
            for page in pages:
                page.goto(f"{get_page_url(daemon.config)}#/live")
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess, ProcessLookupError):
                    for thread in process.threads() if process.pid not in line_pids else ():
                        os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))
            verdicts_by_condition["loaded"] += collect_verdicts(daemon, duration_s, ensure_retraining)
            print("retraining stage at cancellation:", manager.cancel_job().stage)
        first_page.wait_for_timeout(100)
    print(f"{len(responses) / round_count / duration_s:.0f} requests per second from the pages")
    p99_ms = {}
    for condition, samples in verdicts_by_condition.items():
        p50_ms, p99_ms[condition] = np.percentile([verdict.latency_ms for verdict in samples], (50, 99))
        uninspected_count = sum(verdict.verdict == "uninspected" for verdict in samples)
        print(
            f"{condition}: p50 {p50_ms:.1f} ms, p99 {p99_ms[condition]:.1f} ms,"
            f" {uninspected_count} of {len(samples)} uninspected"
        )
    print(f"p99 increases by {p99_ms['loaded'] / p99_ms['idle'] - 1:.0%}")


def benchmark_recording(directory, rate=15, duration_s=20):
    """Measure CPU time per part, with every image stored and the storage budget exhausted."""
    with run_line(directory, rate) as daemon:
        processes = {name: psutil.Process(daemon.heartbeat.processes[name]) for name in ("recorder", "web")}
        initial_cpu_s = {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}
        part_count = len(collect_verdicts(daemon, duration_s))
        for name, process in processes.items():
            cpu_s = sum(process.cpu_times()[:2]) - initial_cpu_s[name]
            print(f"{name}: {1000 * cpu_s / part_count:.2f} ms per part")
    image = read_image(find_images(directory / "tiles")[0])
    start_time = time.process_time()
    for _ in range(10):
        encode_png(image)
    print(f"OpenCV's fastest PNG encoding of one image: {100 * (time.process_time() - start_time):.1f} ms")


STEPS = {
    "prepare": prepare_data,
    "views": benchmark_views,
    "disturbance": benchmark_interference,
    "recording": benchmark_recording,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("step", choices=STEPS)
    arguments = parser.parse_args()
    STEPS[arguments.step](arguments.directory.absolute())
