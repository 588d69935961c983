"""The fault campaign: `make faults`. The seed fixes the faults and their order, not their timing."""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.faults.environment import create_environment
from tests.faults.injectors import FAULT_TABLE
from tests.faults.invariants import find_lost_verdicts, find_part_violations, find_storage_violations

CHECK_INTERVAL = 100  # faults


def create_schedule(fault_count, seed):
    """Return each fault name once, followed by weighted random samples."""
    rng, names = random.Random(seed), list(FAULT_TABLE)
    weighted_names = rng.choices(names, [fault.weight for fault in FAULT_TABLE.values()], k=fault_count)
    return (rng.sample(names, len(names)) + weighted_names)[:fault_count]


def run_campaign(environment, fault_names):
    violations, start_time = set(), time.monotonic()
    environment.wait_for_pass()
    for number, name in enumerate(fault_names, 1):
        print(
            f"{time.monotonic() - start_time:6.0f} s {number:5} {name}; {len(violations)} violations so far",
            file=sys.stderr,
            flush=True,
        )
        try:
            FAULT_TABLE[name].inject(environment)
        except AssertionError as error:
            violations.add(f"fault {number} ({name}): {error}")
        environment.wait_for_pass()
        if name.startswith("kill daemon"):
            violations.update(find_storage_violations(environment), find_lost_verdicts(environment))
        if number % CHECK_INTERVAL == 0:
            violations.update(find_storage_violations(environment), find_part_violations(environment))
    environment.wait_until(environment.list_unlabelled_captures)  # the recorder and web server recovered too
    environment.stop_conveyor()
    return sorted({*violations, *find_storage_violations(environment), *find_part_violations(environment)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    fault_names = create_schedule(arguments.faults, arguments.seed)
    with (
        tempfile.TemporaryDirectory(prefix="linesvc-faults-") as work_directory,
        create_environment(Path(work_directory), arguments.seed) as environment,
    ):
        violations = run_campaign(environment, fault_names)
    for name, count in Counter(fault_names).most_common():
        print(f"{count:6} {name}")
    part_counts = Counter(
        (f"{part.label.kind} ({part.label.scene})", "released" if part.is_released else "diverted")
        for part in environment.plc.parts
    )
    print(", ".join(f"{count} {label} {outcome}" for (label, outcome), count in sorted(part_counts.items())))
    print(
        f"{len(environment.acknowledged_labels)} labels and {len(environment.model_ids)} models acknowledged"
    )
    print(f"{environment.audited_verdict_count} stored verdicts audited after kills")
    print(*violations, f"{len(violations)} violations in {len(fault_names)} faults", sep="\n")
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
