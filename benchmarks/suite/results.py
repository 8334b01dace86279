"""Turns the runs of a case into the tables and the chart of docs/performance.md."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from suite.cases import Case

TITLES = {"torch": "PyTorch", "compile": "torch.compile", "jax": "JAX", "paddle": "Paddle"}


@dataclass(frozen=True)
class Result:
    case: Case
    # What each system reported, in each round.
    rounds: list[dict[str, dict[str, float]]]

    @property
    def peers(self) -> list[str]:
        return [system for system in self.rounds[0] if system != "oarlock"]

    def typical(self, system: str, figure: str) -> float:
        return median(each[system][figure] for each in self.rounds if system in each)

    def ratios(self, figure: str, peers: list[str]) -> list[float]:
        """In each round, the least figure among `peers` over Oarlock's."""
        return [
            min(each[peer][figure] for peer in present) / each["oarlock"][figure]
            for each in self.rounds
            if (present := each.keys() & peers)
        ]

    def speed(self) -> str:
        ratios = self.ratios("step_ms", self.peers)
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        return f"{median(ratios):.2f}{spread}"


def rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.3g}"


def label(result: Result, results: list[Result]) -> str:
    is_unique = [other.case.network for other in results].count(result.case.network) == 1
    return result.case.network if is_unique else result.case.name


def markdown(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def summary_table(results: list[Result], peak_gflops: dict[int, float]) -> str:
    header = ["Network", "Batch", "Length", "Threads", "Speed (range)", "Step, ms"]
    header += ["Nominal share of FMA peak", "Peak, MiB", "Over the peer's"]
    rows = []
    for result in results:
        case, step_ms = result.case, result.typical("oarlock", "step_ms")
        gflops = result.typical("oarlock", "flops") / step_ms / 1e6
        rows.append([
            f"`{case.network}`", str(case.batch), str(case.length), str(case.threads),
            result.speed(), rounded(step_ms), f"{gflops / peak_gflops[case.threads]:.0%}",
            rounded(result.typical("oarlock", "peak_mib")),
            f"{1 / min(result.ratios('peak_mib', result.peers)):.2f}",
        ])  # fmt: skip
    return markdown(header, rows)


def systems_table(results: list[Result]) -> str:
    """Each cell has the step's ms, the first step's seconds, and the peak MiB."""
    peers = [peer for peer in TITLES if any(peer in result.peers for result in results)]

    def cell(result: Result, system: str) -> str:
        if system not in result.rounds[0]:
            return "not run"
        first_step = result.rounds[0][system]["first_step_s"]  # Later rounds find caches warm.
        step, peak = (result.typical(system, figure) for figure in ("step_ms", "peak_mib"))
        return " / ".join(map(rounded, (step, first_step, peak)))

    rows = [[label(r, results), *(cell(r, s) for s in ["oarlock", *peers])] for r in results]
    return markdown(["Network", "Oarlock", *(TITLES[peer] for peer in peers)], rows)


def draw_chart(results: list[Result], path: Path) -> None:
    """Each peer's step time over Oarlock's, as dots on a logarithmic axis."""
    from matplotlib import pyplot, rcParams, ticker

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "oarlock"})
    figure, axes = pyplot.subplots(figsize=(7.5, 3.2), layout="constrained")
    for (peer, title), marker in zip(TITLES.items(), "os^D", strict=True):
        rows = [row for row, result in enumerate(results) if peer in result.peers]
        if rows:
            times = [median(results[row].ratios("step_ms", [peer])) for row in rows]
            axes.plot(times, rows, marker, label=title, alpha=0.85)
    axes.axvline(1, color="black", label="Oarlock")
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.set_xlabel("Time of a training step, over Oarlock's")
    axes.set_yticks(range(len(results)), [label(result, results) for result in results])
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
