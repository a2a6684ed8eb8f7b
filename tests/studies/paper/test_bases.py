import numpy as np
import pytest
import torch
from synthetic import WIDTH, World, resolved

from icgeom.studies.paper import patching
from icgeom.studies.paper.patching.recording import Fitted, read_bases

READ, UNREAD = np.eye(WIDTH)[:2], np.eye(WIDTH)[-2:]


def test_a_basis_is_causal_only_if_the_model_reads_it(tiny_info, tmp_path):
    torch.save({"read": torch.tensor(READ.T), "<b>unread": torch.tensor(3 * UNREAD)}, tmp_path / "das.pt")
    causal = {"bases": str(tmp_path / "das.pt"), "bases_layer": 0, "layers": [], "ablation_prompts": 0, "pairs": 12}
    world = World(tiny_info, read=slice(0, 2), noise=0.01)
    run = world.record(tmp_path / "run", graph="ring:6", draws=1, prompts=6, context_alone=False, causal=causal)
    task = run.tasks["it"]
    found = patching.run_numbers([task])["causal"]["it"]["bases"]
    assert [(each["layer"], round(each["effect"].value, 1)) for each in found.values()] == [(0, 1), (0, 0)]
    assert next(claim for claim in patching.claims(task) if claim.id == "causal_basis.1").verdict == "holds"
    assert next(claim for claim in patching.claims(task) if claim.id == "causal_basis.2").verdict != "holds"
    assert "<b>" not in str(patching.figures(task)["patching"](task).spec)


@pytest.mark.parametrize("name", ["das.bin", "das.pt"])
def test_what_a_rotation_is_computed_from_is_not_taken_for_it(tiny_info, tmp_path, name):
    layer = torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(2, WIDTH, bias=False))
    torch.save(
        {"rotate_layer.parametrizations.weight.original": layer.parametrizations.weight.original}, tmp_path / name
    )
    with pytest.raises(ValueError, match=r"rotate_layer\.weight"):
        resolved(tiny_info, causal={"bases": str(tmp_path / name)})
    torch.save(layer.weight.detach(), tmp_path / "das.pt")
    (basis,) = read_bases(resolved(tiny_info, causal={"bases": str(tmp_path / "das.pt")})).values()
    np.testing.assert_allclose(basis, layer.weight.detach().numpy().T)


def test_the_placebo_is_the_same_swap_in_as_many_directions_of_the_words(tiny_info):
    rng, graph = np.random.default_rng(0), resolved(tiny_info, graph="ring:6").graph
    means = rng.normal(size=(6, WIDTH))
    edits = Fitted(means, graph, (1, 2), 0, "mlp_out", {"mine": READ}).swaps(0, 1, rng)
    own, placebo = (edits[name].apply(torch.zeros(WIDTH).double()).numpy() for name in ("basis:mine", "placebo:mine"))
    assert own == pytest.approx((means[1] - means[0]) @ READ.T @ READ)
    drawn, centred = edits["placebo:mine"]._write, means - means.mean(axis=0)
    assert drawn.shape == READ.shape
    assert drawn @ np.linalg.pinv(centred, rtol=1e-9) @ centred == pytest.approx(drawn)
    assert placebo == pytest.approx((means[1] - means[0]) @ drawn.T @ drawn)
    assert not np.allclose(own, placebo)
    assert {edit.site for edit in edits.values()} == {"mlp_out"}


@pytest.mark.parametrize(
    ("array", "layer", "message"),
    [
        (np.ones((2, 7)), None, r"shape \[2, 7\]"),
        (np.ones((2, WIDTH)), None, "independent"),
        (READ * np.nan, None, "finite"),
        (READ, 9, "no layer 9"),
    ],
)
def test_a_bad_basis_is_refused(tiny_info, tmp_path, array, layer, message):
    np.save(tmp_path / "basis.npy", array)
    with pytest.raises(ValueError, match=message):
        resolved(tiny_info, causal={"bases": str(tmp_path / "basis.npy"), "bases_layer": layer})
