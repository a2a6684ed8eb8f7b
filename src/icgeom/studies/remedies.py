"""How to get more samples, as flags that can be pasted into a command."""

from collections.abc import Mapping

from icgeom.analysis import Claim


def set_flags(task: str, values: Mapping[str, int]) -> str:
    """The flags that give these options of one task these values."""
    flags = " ".join(f"--set tasks.{task}.{option}={value}" for option, value in values.items())
    return f"`{flags}`"


def samples_to_ask_for(claim: Claim) -> int:
    """As many as would settle the claim, or twice what it has where that cannot be estimated."""
    return claim.samples_needed or 2 * claim.n_samples
