"""A simulated PLC tracks triggered parts across camera faults, recipe changes and restarts.

Exits with status 1 if a part was wrongly released, or paired with another part's verdict.
Run it from the repository's root, as `python -m benchmarks.tracking`.
"""

import argparse
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from linesvc.simulation.tiles import Product
from linesvc.simulation.tracking_audit import INJECTED_EVENTS, run_tracking_audit
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from tests.outputs.controllers import CONTROLLERS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=10_000, help="the number of parts to trigger")
    parser.add_argument("--pitch-ms", type=float, default=31, help="the interval between two parts")
    parser.add_argument("--rounds", type=int, default=2, help="how often each fault is injected")
    parser.add_argument("--plc", choices=["modbus", *CONTROLLERS], default="modbus")
    parser.add_argument("--two-views", action="store_true", help="two cameras, which fail in turn")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        work_directory, product = Path(directory), Product(320, 240, vein_strength=0.5)
        samples = read_dataset(product.write_dataset(work_directory / "training", good_count=16))
        train_inspector(samples, "linesvc").inspector.save(model_path := work_directory / "tile.model")
        start_time = time.monotonic()
        controller_type = CONTROLLERS.get(arguments.plc)
        with controller_type(work_directory) if controller_type else nullcontext() as plc_server:
            report = run_tracking_audit(
                work_directory,
                product,
                model_path,
                arguments.parts,
                arguments.pitch_ms / 1000,
                INJECTED_EVENTS * arguments.rounds,
                arguments.two_views,
                plc_server,
            )
    elapsed_s = time.monotonic() - start_time
    triggered_count = sum(part.is_triggered for part in report.parts)
    defective_count = sum(not part.label.image.is_good for part in report.parts)
    print(
        f"{len(report.parts)} parts ({defective_count} defective),"
        f" {triggered_count} triggered, in {elapsed_s:.0f} s"
    )
    violations = report.count_violations()
    sections = {"Events": report.event_counts, "Outcomes": report.count_outcomes(), "Violations": violations}
    for title, counts in sections.items():
        print(f"{title}: {counts.total()}")
        for name, count in counts.most_common():
            print(f"{count:8}  {name}")
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
