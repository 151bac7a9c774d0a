"""The resampler-oracle command: hands over to the program inside this package."""

import os
import signal
import sys


def main() -> None:
    os.environ.setdefault(
        "RESAMPLER_ORACLE_PYTHON", sys.executable
    )  # Solutions see this environment's packages.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "resampler-oracle")
    os.execv(program, [program if sys.argv[0].endswith(".py") else sys.argv[0], *sys.argv[1:]])


if __name__ == "__main__":
    main()
