"""Parts stitched by the daemon from line-scan strips, against the same parts inspected as files.

python benchmarks/stitching.py [--parts 1000]
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from linesvc.parallel import limit_library_threads
from linesvc.simulation.stitching_audit import run_stitching_audit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=1000)
    parser.add_argument("--strips-per-second", type=float, default=40)
    arguments = parser.parse_args()
    with limit_library_threads(), tempfile.TemporaryDirectory() as work_directory:
        pairs = run_stitching_audit(Path(work_directory), arguments.parts, arguments.strips_per_second)
    equal_count = sum(stitched == expected for stitched, expected in pairs)
    print(dict(Counter(str(stitched.reason_code or stitched.verdict) for stitched, _ in pairs)))
    print(f"{equal_count} of {len(pairs)} stitched parts have exactly the result of their file")
    return equal_count != len(pairs)


if __name__ == "__main__":
    sys.exit(main())
