"""The report on one step, as text and as JSON."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from runner.analysis.step.noise import NoiseScale
from runner.analysis.step.probes import severity
from runner.analysis.step.roles import RoleReport
from runner.experiment.replay.reproduction import Reproduction
from runner.terminal import number, table

_LAYERS_SHOWN, _EXAMPLES_SHOWN = 12, 5


@dataclass(frozen=True)
class StepReport:
    """A role has a report, or the reason for none.

    `row` is the step's row of the trace, and `ruined` the state that it left non-finite.
    """

    step: int
    reproduction: Reproduction
    roles: Mapping[str, RoleReport | str]
    noise: Mapping[str, NoiseScale]
    row: Mapping[str, float]
    ruined: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        """As `--json` prints it."""
        roles: dict[str, Any] = {}
        examples = []
        for role, report in self.roles.items():
            if isinstance(report, str):
                roles[role] = {"notes": [report]}
            else:
                noise = self.noise.get(role)
                roles[role] = asdict(report) | {"noise_scale": noise and asdict(noise)}
                examples += [example | {"role": role} for example in roles[role].pop("examples")]
        return {
            "step": self.step,
            "replay": self.reproduction.to_json(),
            "roles": roles,
            "ruined": list(self.ruined),
            "examples": sorted(examples, key=lambda example: -severity(example["grad_norm"])),
        }

    def text(self) -> str:
        """As the terminal shows it."""
        blocks = [self.reproduction.text()]
        for role, report in self.roles.items():
            title = f"Step {self.step:,}" + (f", role {role}" if len(self.roles) > 1 else "")
            if isinstance(report, str):
                blocks.append(f"{title}: {report}")
            else:
                blocks += ["\n  ".join(self._outline(title, role, report)), *_tables(report)]
        if self.ruined:
            blocks.append(f"The update itself left {self.ruined[0]} non-finite.")
        return "\n\n".join(blocks)

    def _outline(self, title: str, role: str, report: RoleReport) -> Iterator[str]:
        suffix, outcome = f"/{role}" if len(self.roles) > 1 else "", ""
        if report.updates > 1:
            title += f", update {report.update} of {report.updates}, which has the largest norm"
        elif self.row.get(f"grad/skipped{suffix}"):
            outcome = ", skipped"
        elif self.row.get(f"grad/clipped{suffix}"):
            outcome = f", clipped to {number(self.row[f'grad/norm_clipped{suffix}'])}"
        yield f"{title}: loss {number(report.loss)}, norm {number(report.grad_norm)}{outcome}"
        if report.nonfinite:
            yield f"First not finite: {report.nonfinite.message}."
        if role in self.noise:
            yield f"Gradient noise scale: {self.noise[role].message}."
        yield from report.notes


def _tables(report: RoleReport) -> Iterator[str]:
    shown = sorted(report.layers, key=lambda layer: -severity(layer["grad_norm"]))[:_LAYERS_SHOWN]
    rows = [("LAYER", "GRAD NORM", "OF NORM²", "WEIGHT NORM")]
    for path, norm, size in (layer.values() for layer in report.layers if layer in shown):
        share = f"{(norm / report.grad_norm) ** 2:.0%}" if 0 < report.grad_norm < math.inf else "-"
        rows.append((path, number(norm), share, number(size)))
    hidden = len(report.layers) - len(shown)
    rest = f"\n  … and {hidden} with smaller norms, which --json lists." if hidden else ""
    yield table(rows, "  ") + rest

    terms = [(t["name"], number(t["value"]), number(t["grad_norm"])) for t in report.terms]
    yield table([("LOSS TERM", "VALUE", "GRAD NORM"), *terms], "  ")
    if examples := report.examples:
        rows = [(str(e.row), number(e.grad_norm), number(e.loss), e.source) for e in examples]
        if len(rows) > _EXAMPLES_SHOWN:
            median = ("", rows[len(rows) // 2][1], "", f"the median of {len(rows)}")
            rows[_EXAMPLES_SHOWN:] = [median]
        yield table([("ROW", "GRAD NORM", "LOSS", "EXAMPLE"), *rows], "  ")
