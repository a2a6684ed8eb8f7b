import pytest
from synthetic import World, taught_shape

import icgeom


@pytest.fixture(scope="session")
def awkward(tiny_info, tmp_path_factory):
    """A run whose words are markup and formulas, and whose first layer has no shape."""
    folder, words = tmp_path_factory.mktemp("awkward"), ["</script>", "a<b>", "$x$", "=1+1", "[bold]", "%{x}", "&amp;"]
    world = World(tiny_info, points=lambda case: taught_shape(case) * case.layer)
    world.record(
        folder,
        graph="ring:7",
        words=words,
        length=300,
        causal={"prompts": 2, "pairs": 4, "ablation_prompts": 0, "placements": 0},
    )
    results = icgeom.Results(folder)
    results.words = words
    results.write_report()
    return results


@pytest.fixture(scope="session")
def released(reported):
    """The released run of three tasks, reported afresh."""
    return reported("format-1-run")
