"""Taking turns, and printing what came of it."""

import statistics
import time


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(runs, contenders):
    """Each contender's median. They alternate, so that a slow spell of the machine falls on all of them."""
    results = {name: [] for name in contenders}
    for _ in range(runs):
        for name, run in contenders.items():
            results[name].append(run())
    return {name: statistics.median(values) for name, values in results.items()}


def show(title, unit, medians):
    """The ratio is the first row's figure over this row's."""
    print(f"\n{title}")
    ours = next(iter(medians.values()))
    for index, (name, value) in enumerate(medians.items()):
        print(f"  {name:<36}{value:>10.2f} {unit:<4}{f'{ours / value:>8.2f}×' if index else ''}", flush=True)
