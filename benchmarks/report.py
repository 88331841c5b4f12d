"""A folder of results: a JSON file for each section, and the Markdown that is made of them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from section import Checked, Method, Pair, Row, Section

#: In a page that is published to, the report replaces all that follows this line.
MARKER = "<!-- The rest is written by benchmarks/run.py. -->\n"


@dataclass(frozen=True)
class Outcome:
    """Of one job. Its rows come from one run, whatever has run since."""

    machine: str
    rows: list[Row] = field(default_factory=list)
    error: str = ""


Outcomes = dict[str, Outcome]


def load(folder: Path, section: Section) -> Outcomes:
    def parse(row: dict[str, Any]) -> Row:
        del row["ratio"]
        row.update(method=Method(row["method"]), checked=Checked(row["checked"]))
        return Row(**row)

    path = folder / f"{section.name}.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {
        name: Outcome(job["machine"], list(map(parse, job["rows"])), job["error"])
        for name, job in stored.items()
    }


def store(folder: Path, section: Section, outcomes: Outcomes) -> None:
    """By a rename, so that an interruption loses one job at most."""
    stored = {
        name: vars(outcome) | {"rows": [vars(row) | {"ratio": row.ratio} for row in outcome.rows]}
        for name, outcome in outcomes.items()
    }
    partial = folder / f"{section.name}.partial"
    partial.write_text(json.dumps(stored, indent=2) + "\n")
    partial.replace(partial.with_suffix(".json"))


def show(figure: float | None) -> str:
    if figure is None:
        return "–"
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def show_pair(pair: Pair) -> str:
    return show(pair[0]) if pair[1] is None else " / ".join(map(show, pair))


def show_ratio(row: Row) -> str:
    ratio = row.ratio
    return f"{ratio:.2f}" if ratio and ratio < 100 else show(ratio)


def summarize(row: Row) -> str:
    figures = [f"{heading} {show_pair(pair)}" for heading, pair in row.figures.items()]
    beside = f"{show_ratio(row)} beside {row.peer}" if row.peer else "no peer"
    return ", ".join(filter(None, [f"{row.job}: {beside}", *figures, row.method, row.note]))


def tabulate(rows: Sequence[Row]) -> str:
    headings = list(dict.fromkeys(heading for row in rows for heading in row.figures))
    has_notes = any(row.note for row in rows)
    table = [["job", "peer", "ratio", *headings, "how", "values checked", *["note"] * has_notes]]
    table.append(["---"] * len(table[0]))
    for row in rows:
        figures = [show_pair(row.figures.get(heading, (None, None))) for heading in headings]
        how = row.method if row.method == Method.GPU else f"{row.method}; no GPU run"
        cells = [f"`{row.job}`", row.peer or "none", show_ratio(row), *figures, how, row.checked]
        table.append(cells + [row.note.replace("|", r"\|")] * has_notes)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table)


def collect_rows(outcomes: Outcomes) -> list[Row]:
    return [row for outcome in outcomes.values() for row in outcome.rows]


def render(folder: Path, sections: Iterable[Section], plots: Path) -> str:
    """`plots` is their folder, from where the text will be."""
    parts = [
        "Figures are Raddle's / the peer's. The ratio is that of the first figure, and above 1"
        " Raddle is ahead."
    ]
    missing = []
    for section in sections:
        if not (outcomes := load(folder, section)):
            missing.append(f"`{section.name}`")
            continue
        machines = "; ".join(dict.fromkeys(outcome.machine for outcome in outcomes.values()))
        parts += [f"### {section.title}", section.legend]
        parts.append(f"Section `{section.name}`, on {machines}.")
        if (folder / f"{section.name}.svg").exists():
            parts.append(f"![{section.title}]({plots / section.name}.svg)")
        if rows := collect_rows(outcomes):
            parts.append(tabulate(rows))
        for name, outcome in outcomes.items():
            if outcome.error:
                parts.append(f"**`{name}` failed:** {outcome.error.splitlines()[0]}")
    if missing:
        parts += ["### Not in this run", f"{', '.join(missing)}."]
    return "\n\n".join(parts) + "\n"
