"""The declaration of one config key."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Final

from runner.config.rules import Rule

UNSET: Final = object()


@dataclass(frozen=True)
class Key:
    """A key's rule, its meaning, and how it bears on a run. Its default stands in `conf/`.

    Attributes:
        rule: The values that it takes.
        help: Its line in the reference.
        resumable: It leaves the steps so far as they were, so a resume may change it.
        identifies: Another value makes another run. If not, it only says where or how long
            this process works, and the same name continues the run with any value.
        incidental: It has no bearing on the result, so `compare` groups runs across it.
        forkable: A fork may change it. If not, the saved state only fits the old value.
        buffered: A replay buffer's contents depend on it, so only a fork at step 0 may change it.
        reorders: It changes which examples each step sees.
        compiled: The compiled program depends on it. If not, only Python reads it.
        variable: The program holds it in a variable, so jobs that differ in it share a program.
        planned: Left null, it follows from the run's length or task, and is stored as a value.
        always: The runner itself reads it, so its rule holds for a user's component too.
        older: For a key that format 1 lacks, the value that does what format 1 did. Stored
            configs that lack the key get it.
        added_to: The one choice that gained the key, where others had it in format 1.
        older_default: For a key whose default has changed, its default in format 1. That value
            must keep its meaning.
        hint: Added to the error for a bad value.
    """

    rule: Rule
    help: str
    _: KW_ONLY
    resumable: bool = False
    identifies: bool = True
    incidental: bool = False
    forkable: bool = True
    buffered: bool = False
    reorders: bool = False
    compiled: bool = True
    variable: bool = False
    planned: bool = False
    always: bool = False
    older: Any = UNSET
    added_to: str | None = None
    older_default: Any = UNSET
    hint: str = ""


Keys = dict[str, Key]
