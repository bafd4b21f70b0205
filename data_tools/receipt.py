"""A summary of what was read, assumed and dropped while building a snapshot table."""

import collections
import dataclasses


@dataclasses.dataclass
class Receipt:
    """Counters and notes that are updated during processing; `str` formats them.

    Attributes:
        rows: number of reports read.
        flights: number of flights with at least one valid airborne report.
        dropped: number of unused reports, by reason.
        derived: number of speeds, tracks and vertical rates derived from positions.
        notes: all other information, as lines by topic.
        coverage: for each sector name, the statistics of
            `coverage.CoverageTracker.summarise_sectors`. `str` omits it.
    """

    rows: int = 0
    flights: int = 0
    dropped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    derived: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    notes: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    coverage: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)

    def add_note(self, topic: str, line: str) -> None:
        """Appends `line` to the notes of `topic`, unless it is a duplicate."""
        if line not in self.notes.setdefault(topic, []):
            self.notes[topic].append(line)

    def __str__(self) -> str:
        topics = dict(self.notes)
        if self.rows:
            topics["Reports"] = [f"{self.rows:,}"]
            topics["Flights"] = [f"{self.flights:,}"]
            topics["Dropped"] = format_counts(self.dropped) or ["none"]
            topics["Derived"] = format_counts(self.derived)
        return "\n".join(
            f"{'' if index else topic:<13}{line}"
            for topic, lines in topics.items()
            for index, line in enumerate(lines)
        )


def format_counts(counter: collections.Counter[str]) -> list[str]:
    """Returns `COUNT NAME` for each nonzero entry of `counter`, in descending order."""
    return [f"{count:,} {name}" for name, count in counter.most_common() if count]


def format_names(names: list[str], max_count: int = 5) -> str:
    """Returns the first `max_count` of `names`, followed by the number omitted."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(name[:80] for name in names[:max_count]) + suffix
