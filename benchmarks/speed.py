"""Time glmjax beside its peers, check that the answers agree, and write the table and figure.

    python benchmarks/speed.py [-k TEXT] [--seed 1] [--write]

glmjax runs at its defaults, on every core, on data that it has not seen. A peer runs on one
thread, on as many members as half a second allows, and on a batch is credited with perfect
scaling over the cores. Peers that fit a whole batch in JAX get every core.
"""

import argparse
import re
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jobs import MAIN
from other_jobs import OTHERS
from threadpoolctl import threadpool_limits

from glmjax import get_threads

DOCS = Path(__file__).resolve().parents[1] / "docs"
LISTED_ONLY = {"statsmodels", "lmfit", "NeMoS", "Optimistix under vmap", "plain jit(vmap(Newton))"}


class Row(NamedTuple):
    name: str
    floor: float
    first: float
    warm: float
    peers: dict[str, float]
    rival: str
    excess: float  # the most by which our deviance exceeds the rival's

    @property
    def ratio(self):
        return self.peers[self.rival] / self.warm


def timed(call, *arguments):
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def time_peer(job, peer):
    """Its time for the whole job, and its answers for the members that it ran."""
    times, answers = [], {}
    with threadpool_limits(1):
        while len(times) < 3 or sum(times) < 0.5:
            member = max(len(times) - 1, 0) % job.members  # the first call warms it up
            seconds, answers[member] = timed(peer, member)
            times.append(seconds)
            if sum(times) > 8:
                break
    times = times[1:] or times
    if job.members == 1:
        return float(np.median(times)), answers
    return np.mean(times) * job.members / get_threads(), answers


def time_ours(make, rng):
    """The median time on new data, with the last job and our answers to it."""
    times = []
    while len(times) < 3 or (sum(times) < 0.5 and len(times) < 15):
        job = make(rng)
        seconds, ours = timed(job.ours)
        times.append(seconds)
    if np.median(times) < 0.005:  # back to back, as the peers run, with no data made between
        times = [timed(other.ours)[0] for other in [make(rng) for _ in range(200)]]
    return float(np.median(times)), job, ours


def measure(name, floor, make, rng, is_main):
    jax.clear_caches()
    first = timed(make(rng).ours)[0]
    _, job, ours = time_ours(make, rng)
    ours = ours() if callable(ours) else ours
    results = {peer: time_peer(job, call) for peer, call in job.peers.items()}
    peers = {peer: seconds for peer, (seconds, _) in results.items()}
    for peer, call in job.whole_peers.items():
        try:
            peers[peer] = min(timed(call)[0] for _ in range(2))
        except ImportError:
            print(f"{peer} is not installed")
    rivals = [peer for peer in job.peers if not is_main or peer not in LISTED_ONLY] or job.peers
    # A machine's speed drifts, so the sides take turns, and the round with the middle ratio stands.
    contenders = [peer for peer in rivals if peers[peer] < 2 * min(map(peers.get, rivals))]
    rounds = []
    for _ in range(3):
        warm, other, _ = time_ours(make, rng)
        rounds.append((warm, {peer: time_peer(other, other.peers[peer])[0] for peer in contenders}))
    warm, again = sorted(rounds, key=lambda pair: min(pair[1].values()) / pair[0])[1]
    peers |= again
    rival, excess = min(rivals, key=peers.get), np.nan
    for member, theirs in results[rival][1].items() if ours is not None else []:
        if job.loss is None:
            np.testing.assert_allclose(ours[member], theirs, rtol=1e-3, atol=1e-4)
        else:
            excess = np.fmax(excess, job.loss(member, ours[member]) - job.loss(member, theirs))
    return Row(name, floor, first, warm, peers, rival, excess)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def line(row):
    others = "; ".join(f"{p} {duration(t)}" for p, t in row.peers.items() if p != row.rival)
    cells = [
        row.name,
        duration(row.warm),
        duration(row.first),
        f"{row.rival} {duration(row.peers[row.rival])}",
        f"**{row.ratio:.1f}x**" + ("" if row.ratio >= row.floor else " (short)"),
        f"{row.floor}x",
        "" if np.isnan(row.excess) else f"{row.excess:.0e}",
        others,
    ]
    return "| " + " | ".join(cells) + " |"


def write_table(label, rows):
    """Replace the table that follows the comment `label` in the manual."""
    head = "| Job | glmjax | First call | Fastest peer | Ratio | Goal | Excess deviance | Others |"
    table = "\n".join([head, "|---" * 8 + "|", *map(line, rows)])
    page = DOCS / "speed.md"
    pattern = rf"(<!-- {label} -->\n\n)(\|.*\n)*"
    page.write_text(re.sub(pattern, lambda match: f"{match[1]}{table}\n", page.read_text()))


def write_figure(rows):
    from matplotlib.figure import Figure

    ax = Figure(figsize=(7.5, 3.4), layout="constrained").subplots()
    bars = ax.barh([row.name for row in rows], [row.ratio for row in rows], color="#2a6f97")
    ax.bar_label(bars, fmt="%.1fx", padding=3, fontsize=8)
    ax.axvline(1, color="0.3", linewidth=0.8)
    ax.set(xscale="log", xlim=(0.5, 100), xlabel="Speed relative to the fastest peer")
    ax.invert_yaxis()
    ax.tick_params(labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.figure.savefig(DOCS / "images" / "speed.png", dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only jobs whose name matches this pattern")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--table", choices=["main", "others"])
    parser.add_argument("--write", action="store_true", help="update docs/speed.md")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, is_worse = np.random.default_rng(options.seed), False
    for label, jobs in [("main", MAIN), ("others", OTHERS)]:
        rows = []
        for job in jobs if options.table in (None, label) else []:
            if re.search(options.k, job[0]):
                rows.append(measure(*job, rng, label == "main"))
                print(line(rows[-1]), flush=True)
        is_worse |= any(row.excess > 0.01 for row in rows)
        if options.write and len(rows) == len(jobs):
            write_table(label, rows)
            if label == "main":
                write_figure(rows)
    return "A peer found a lower deviance." if is_worse else 0


if __name__ == "__main__":
    raise SystemExit(main())
