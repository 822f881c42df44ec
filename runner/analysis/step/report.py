"""What taking a step apart found, as text and as JSON."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from runner.experiment.replay.reproduction import Reproduction
from runner.terminal import number, table

if TYPE_CHECKING:
    from runner.analysis.step.noise import NoiseScale
    from runner.analysis.step.roles import Anatomy

_LAYERS_SHOWN, _EXAMPLES_SHOWN = 12, 5


@dataclass(frozen=True)
class Dissection:
    """`figures` are each role's in the step's row. `ruined` is state that it left non-finite."""

    step: int
    reproduction: Reproduction
    roles: "Mapping[str, Anatomy | str]"
    noise: "Mapping[str, NoiseScale]"
    figures: Mapping[str, Mapping[str, float]]
    ruined: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        roles: dict[str, Any] = {}
        examples = []
        for role, anatomy in self.roles.items():
            if isinstance(anatomy, str):
                roles[role] = {"notes": [anatomy]}
                continue
            roles[role] = asdict(anatomy) | {"noise_scale": asdict(self.noise[role])}
            examples += [example | {"role": role} for example in roles[role].pop("examples")]
        return {
            "step": self.step,
            "replay": self.reproduction.to_json(),
            "roles": roles,
            "ruined": list(self.ruined),
            "examples": sorted(examples, key=lambda example: _largest_first(example["grad_norm"])),
        }

    def text(self) -> str:
        blocks = [self.reproduction.text()]
        for role, anatomy in self.roles.items():
            title = f"Step {self.step:,}" + (f", role {role}" if len(self.roles) > 1 else "")
            if isinstance(anatomy, str):
                blocks.append(f"{title}: {anatomy}")
            else:
                blocks += ["\n".join(self._outline(title, role, anatomy)), *_tables(anatomy)]
        if self.ruined:
            blocks.append(f"The update itself left {self.ruined[0]} non-finite.")
        return "\n\n".join(blocks)

    def _outline(self, title: str, role: str, anatomy: "Anatomy") -> Iterator[str]:
        figures, outcome = self.figures.get(role, {}), ""
        if anatomy.updates > 1:
            title += f", update {anatomy.update} of {anatomy.updates}, which has the largest norm"
        elif figures.get("grad/skipped"):
            outcome = ", skipped"
        elif figures.get("grad/clipped"):
            outcome = f", clipped to {number(figures['grad/norm_clipped'])}"
        yield f"{title}: loss {number(anatomy.loss)}, norm {number(anatomy.grad_norm)}{outcome}"
        if anatomy.nonfinite:
            yield f"  First not finite: {anatomy.nonfinite.message}."
        yield f"  Gradient noise scale: {self.noise[role].message}."
        yield from (f"  {note}" for note in anatomy.notes)


def _tables(anatomy: "Anatomy") -> Iterator[str]:
    def share(norm: float) -> str:
        return f"{(norm / anatomy.grad_norm) ** 2:.0%}" if 0 < anatomy.grad_norm < math.inf else "-"

    shown = sorted(anatomy.layers, key=lambda layer: _largest_first(layer["grad_norm"]))
    layers = [
        (
            each["path"],
            number(each["grad_norm"]),
            share(each["grad_norm"]),
            number(each["weight_norm"]),
        )
        for each in anatomy.layers
        if each in shown[:_LAYERS_SHOWN]
    ]
    text = table([("LAYER", "GRAD NORM", "OF NORM²", "WEIGHT NORM"), *layers], "  ")
    hidden = len(anatomy.layers) - len(layers)
    yield text + (f"\n  … and {hidden} with smaller norms, which --json lists." if hidden else "")

    terms = [(t["name"], number(t["value"]), number(t["grad_norm"])) for t in anatomy.terms]
    yield table([("LOSS TERM", "VALUE", "GRAD NORM"), *terms], "  ")
    if examples := anatomy.examples:
        rows = [
            (str(each.row), number(each.grad_norm), number(each.loss), each.source)
            for each in examples[:_EXAMPLES_SHOWN]
        ]
        if len(examples) > _EXAMPLES_SHOWN:
            middle = examples[len(examples) // 2]
            rows.append(("", number(middle.grad_norm), "", f"the median of {len(examples)}"))
        yield table([("ROW", "GRAD NORM", "LOSS", "EXAMPLE"), *rows], "  ")


def _largest_first(norm: float) -> float:
    return -math.inf if math.isnan(norm) else -norm
