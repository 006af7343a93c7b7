"""The discovery benchmark's runs as a table."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import mean

from ._discovery_methods import METHODS
from ._stored import Row


def table(rows: Sequence[Row]) -> str:
    """Markdown. Every method must have been run on the same sets, with the same seeds."""
    sets, by_method = sorted({row["set"] for row in rows}), defaultdict(list)
    for row in rows:
        by_method[row["method"], row["stop"]].append(row)
    heads = ["Method", *(f"Set {n}" for n in sets), "Accuracy", "KL", "Passes", "At most"]
    lines = [heads, ["---"] * len(heads)]
    for (key, stop), own in by_method.items():
        each = (mean(row["accuracy"] for row in own if row["set"] == number) for number in sets)
        lines.append(
            [
                METHODS[key].title + (f", {stop:,} steps" if stop else ""),
                *(f"{accuracy:.0%}" for accuracy in each),
                f"{mean(row['accuracy'] for row in own):.1%}",
                f"{mean(row['kl'] for row in own):.2f}",
                f"{mean(row['passes'] for row in own):,.0f}",
                f"{max(row['passes'] for row in own):,}",
            ]
        )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
