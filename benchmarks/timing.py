"""Timers and table output for the benchmarks."""

import platform
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from snutils._utils.parallel import get_cpu_count


def time_call(function, repeats=3):
    """Return the median wall and CPU seconds of `repeats` calls of `function`, and its last result."""
    wall_times, cpu_times = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        result = function()
        wall_times.append(time.perf_counter() - wall)
        cpu_times.append(time.process_time() - cpu)
    return median(wall_times), median(cpu_times), result


def time_in_subprocess(statement, setup="", env=None):
    """Return the wall seconds of `statement` after `setup` in a new interpreter, and its peak memory in MB."""
    # On Linux, VmHWM is reset by exec, whereas getrusage inherits the parent's peak.
    peak_memory_code = "int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1e3"
    code = (
        f"import re, resource, sys, time\n{setup}\nstart = time.perf_counter()\n{statement}\n"
        "seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)\n"
        f"print(seconds, {peak_memory_code} if sys.platform == 'linux' else usage.ru_maxrss / 1e6)"
    )
    output = subprocess.run([sys.executable, "-c", code], env=env, check=True, capture_output=True, text=True)
    seconds, megabytes = output.stdout.split()[-2:]
    return float(seconds), float(megabytes)


def print_table(header, rows):
    """Print a description of the machine, then a Markdown table of `header` and `rows`."""
    cpuinfo = Path("/proc/cpuinfo")
    cpu_model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    machine = cpu_model[1] if cpu_model else platform.machine()
    print(f"\n{machine}, {get_cpu_count()} cores, Python {platform.python_version()}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
