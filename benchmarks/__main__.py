import subprocess
import sys
from importlib import import_module

SUITES = (
    "sums",
    "gpu",
    "threads",
    "regression",
    "inference",
    "networks",
    "forecasts",
    "measures",
    "independence",
    "selection",
    "links",
    "filters",
    "echo",
    "bias",
    "imaging",
    "separation",
    "talkers",
    "equalization",
    "projection",
    "clustering",
    "mixtures",
    "losses",
    "loss_speed",
    "out_of_core",
    "reading",
    "startup",
    "everything",
)

if __name__ == "__main__":  # and not in a worker process
    names = sys.argv[1:] or SUITES
    if unknown := [name for name in names if name not in SUITES]:
        sys.exit(f"No benchmark named {unknown[0]}; there are {', '.join(SUITES)}")
    if len(names) == 1:
        import_module(f"benchmarks.{names[0]}").main()
    else:  # one process each, so that a suite's memory, threads and logging cannot affect the next
        for name in names:
            subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
