"""Time how `mrisr upscale` refuses a header that declares too many voxels, in every format.

    python benchmarks/refusals.py

Needs GNU `time` and the test dependencies. Exits with 1 if a get_load_error is over its budget.
"""

import sys
import tempfile
from pathlib import Path

from timing import MRISR, Job, print_header, print_row

from mrisr_tf._utils.limits import format_shape

MAX_SECONDS, MAX_MEGABYTES = 2, 500


def main() -> int:
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from tests.io.malformed_headers import (
        MALFORMED_HEADER_WRITERS,
        MORE_THAN_STORED,
        PAST_THE_LIMIT,
    )

    is_over = False
    print_header(["File", "Declared shape", "Seconds", "Peak MB"])
    for name, write in MALFORMED_HEADER_WRITERS.items():
        for shape in (PAST_THE_LIMIT, MORE_THAN_STORED):
            job = Job(name, [f"{MRISR} upscale {name} out.nii"], runs=1, status=2)
            with tempfile.TemporaryDirectory() as directory:
                write(Path(directory, name), shape)
                job.run(Path(directory))
            print_row([name, format_shape(shape), f"{job.seconds:.2f}", f"{job.megabytes:.0f}"])
            is_over |= job.has_failed or job.seconds > MAX_SECONDS or job.megabytes > MAX_MEGABYTES
    return int(is_over)


if __name__ == "__main__":
    sys.exit(main())
