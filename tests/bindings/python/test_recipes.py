"""Polar Express, NorMuon, cautious steps, Prodigy, and the groups of the mixed recipe."""

import copy
import io
import os
from pathlib import Path

import gradstep.torch
import pytest
import torch
from gradstep import Error
from gradstep.torch import Optimizer, muon_groups
from torch import nn

CANS = [
    (8.4703, -25.1081, 18.6293),
    (4.1828, -3.1087, 0.5806),
    (3.9619, -2.9541, 0.5630),
    (3.2866, -2.4647, 0.5074),
    (2.2737, -1.6447, 0.4162),
]
CAUTIOUS = {"lr": 0.05, "betas": (0.8137, 0.9291), "weight_decay": 0.1, "cautious": True}


def reference(name, index, device):
    """What a peer made of a case in recipes.txt: its start and gradients, and its results."""
    data = Path(os.environ.get("GRADSTEP_TEST_DATA", Path(__file__).parents[2] / "data"))
    cases = [
        each
        for each in (data / "recipes.txt").read_text().split("case ")
        if each.startswith(f"{name}\n")
    ]
    lines = [line.split() for line in cases[index].splitlines()]
    found = {
        kind: [list(map(float, line[1:])) for line in lines if line[0] == kind]
        for kind in ("dims", "in", "out")
    }
    shape = list(map(int, found["dims"][0]))
    inputs, result = (
        torch.tensor(each, dtype=torch.float64, device=device)
        for each in (found["in"], found["out"][0])
    )
    return inputs.view(-1, *shape), result.view(shape)


def follow(optimizer, params, gradients):
    for gradient in gradients:
        for param, part in zip(params, gradient.chunk(len(params)), strict=True):
            param.grad = part.clone()
        optimizer.step()


@pytest.mark.parametrize(
    ("name", "index", "make"),
    [
        ("cautious_adamw", 0, lambda params: gradstep.torch.AdamW(params, **CAUTIOUS)),
        ("cautious_adamw", 0, lambda params: Optimizer(params, "adamw", **CAUTIOUS)),
        ("cautious_lion", 0, lambda params: Optimizer(params, "lion", **CAUTIOUS)),
        ("muon_by_lists", 3, lambda params: Optimizer(params, "muon", lr=0.1, polar_express=True)),
        ("muon_by_lists", 6, lambda params: gradstep.torch.Muon(params, 0.1, polar_express=True)),
        ("muon_by_lists", 5, lambda params: gradstep.torch.Muon(params, 0.1, ns_coefficients=CANS)),
        ("normuon", 4, lambda params: Optimizer(params, "normuon", lr=0.05)),
        ("prodigy", 0, lambda params: Optimizer(params, "prodigy", beta3=None)),
    ],
)
def test_it_follows_its_peer_also_through_a_file(name, index, make, device):
    inputs, expected = reference(name, index, device)
    params = [inputs[0].clone()]
    first, second, file = make(params), make(params), io.BytesIO()
    follow(first, params, inputs[1:3])
    torch.save(first.state_dict(), file)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    follow(second, params, inputs[3:])
    # That peer has only float.
    torch.testing.assert_close(
        params[0], expected, rtol=1e-9, atol=1e-5 if "lists" in name else 1e-9
    )


def test_each_expert_is_a_matrix_of_its_own(device):
    inputs, expected = reference("normuon", 4, device)
    experts = torch.stack([inputs[0], -inputs[0]])
    optimizer = Optimizer([experts], "normuon", lr=0.05, matrices=2)
    follow(optimizer, [experts], torch.stack([inputs[1:], -100 * inputs[1:]], 1))
    torch.testing.assert_close(experts, torch.stack([expected, -expected]), rtol=0, atol=1e-9)
    assert optimizer.state[experts]["second_momentum_buffer"].shape == (2, 7)


@pytest.mark.parametrize("algorithm", ["muon", "normuon"])
@pytest.mark.parametrize("shape", [(5,), (8, 3, 4)])
def test_an_ambiguous_shape_is_refused_until_it_is_explained(algorithm, shape, device):
    param = torch.zeros(shape, device=device, requires_grad=True)
    with pytest.raises(Error, match="option matrices"):
        Optimizer([param], algorithm)
    optimizer = Optimizer([param.requires_grad_(False)], algorithm)
    param.grad = torch.ones_like(param)
    with pytest.raises(Error, match="option matrices"):
        optimizer.step()
    assert not optimizer.state
    optimizer.param_groups[0]["matrices"] = 1
    optimizer.step()
    assert (param < 0).all()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda p: Optimizer(p, "muon", matrices=4), "do not make 4 matrices"),
        (lambda p: Optimizer(p, "muon", matrices=1.5), "matrices"),
        (lambda p: Optimizer([{"params": p, "matrices": 2}]), "would do nothing"),
        (lambda p: gradstep.torch.SGD([{"params": p, "cautious": True}]), "would do nothing"),
        (lambda p: Optimizer(p, "muon", ns_coefficients=[(1, 2), (3, 4)]), "triples"),
        (lambda p: Optimizer(p, "muon", ns_coefficients=CANS * 3), "up to 12"),
        (lambda p: Optimizer(p, "muon", ns_coefficients=CANS, ns_steps=4), "longer"),
        (lambda p: Optimizer(p, "muon", ns_coefficients=CANS, polar_express=True), "only one of"),
        (lambda p: Optimizer(p, "prodigy").step_in_backward(), "prodigy needs all gradients"),
    ],
)
def test_what_cannot_be_done_is_refused(make, words):
    with pytest.raises(Error, match=words):
        make([torch.zeros(6, 4, requires_grad=True)])


def test_pytorchs_file_leaves_a_cautious_optimizer_cautious():
    param = torch.zeros(2)
    optimizer = gradstep.torch.AdamW([param], cautious=True)
    optimizer.load_state_dict(torch.optim.AdamW([param], lr=1).state_dict())
    param.grad = torch.tensor([1.0, 0.0])
    optimizer.step()
    assert param.tolist() == pytest.approx([-2, 0])


def test_prodigy_has_one_d_for_all_groups_also_after_a_move(device):
    inputs, expected = reference("prodigy", 0, device)
    params = [part.clone() for part in inputs[0].chunk(3)]
    optimizer = Optimizer([{"params": params[:1]}, {"params": params[1:]}], "prodigy")
    follow(optimizer, params, inputs[1:9])
    for entries in optimizer.state.values():
        entries.update({key: each.clone() for key, each in entries.items()})
    follow(optimizer, params, inputs[9:])
    torch.testing.assert_close(torch.cat(params), expected, rtol=1e-9, atol=0)
    assert len({id(optimizer.state[param]["d"]) for param in params}) == 1


def test_prodigys_d_reaches_latecomers_and_those_that_rest(device):
    params = [torch.zeros(1, dtype=torch.float64, device=device) for _ in range(2)]
    optimizer = Optimizer(params, "prodigy", betas=(0, 0), beta3=0.5, eps=0, d0=1, d_coef=3)

    def step(only):
        optimizer.zero_grad()
        params[only].grad = torch.ones_like(params[only])
        optimizer.step()

    # Each step is d. The second has a numerator of 1 and an s of 1.5, so d becomes 2.
    for only in (0, 0, 1):
        step(only)
    assert [param.item() for param in params] == [-2, -2]
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(1)  # with a numerator of 0.25 + 4 * 2, and an s of 2 + 4
    assert optimizer.state[params[0]]["d"] == 3 * 8.25 / 6
    optimizer.state[params[0]]["d"].fill_(10)
    step(1)
    assert params[1] == -14
    optimizer.state[params[0]]["d"] = torch.tensor(1.0)
    with pytest.raises(Error, match="whole model"):
        step(0)


def kinds_in(groups):
    return {choice.name: (choice.kind, choice.matrices) for choice in groups.choices}


class Mixed(nn.Module):
    """Its head comes first, and one layer is frozen."""

    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 3))
        self.patch_embed = nn.Conv2d(3, 8, 2, bias=False)
        self.pos = nn.Parameter(torch.zeros(1, 5, 8))
        self.scale = nn.Parameter(torch.ones(8, 1, 1))
        self.norm = nn.LayerNorm((5, 8), bias=False)
        self.blocks = nn.ModuleList(
            [
                nn.ModuleDict(
                    {
                        "fc": nn.Conv1d(8, 8, 3, bias=False),
                        "mix": nn.MultiheadAttention(8, 2, bias=False),
                    }
                )
            ]
        )
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.experts = nn.Parameter(torch.zeros(4, 8, 8))


def test_a_model_is_split_by_what_each_parameter_is():
    model = Mixed()
    groups = muon_groups(model, "normuon", matrices={"exp*": 4}, momentum=0.5)
    assert kinds_in(groups) == {
        "pos": ("embedding", None),
        "scale": ("gain", None),
        "experts": ("hidden", 4),
        "head.0.weight": ("hidden", None),
        "head.1.weight": ("output layer", None),
        "head.1.bias": ("bias", None),
        "patch_embed.weight": ("embedding", None),
        "norm.weight": ("gain", None),
        "blocks.0.fc.weight": ("hidden", 1),
        "blocks.0.mix.in_proj_weight": ("hidden", 3),
        "blocks.0.mix.out_proj.weight": ("hidden", None),
    }
    assert "experts [4, 8, 8] hidden normuon, matrices=4" in " ".join(str(groups).split())
    optimizer = Optimizer(groups, "adamw", lr=0.5, weight_decay=1)
    assert [
        (each["algorithm"], each["lr"], each["weight_decay"]) for each in optimizer.param_groups
    ] == [*[("normuon", 0.5, 1)] * 4, ("adamw", 0.5, 1), ("adamw", 0.5, 0)]
    before = copy.deepcopy(model)
    for param in model.parameters():
        param.grad = torch.zeros_like(param)
    optimizer.step()
    assert torch.equal(model.head[0].weight, before.head[0].weight / 2)
    assert torch.equal(model.scale, before.scale)
    assert (
        kinds_in(muon_groups(model, output="head.*", matrices={"exp*": 4}))["head.0.weight"][0]
        == "output layer"
    )


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, r"experts has the shape \[4, 8, 8\]"),
        ({"matrices": {"expert": 4}}, "no parameter"),
        ({"matrices": 4}, "dict"),
        ({"betas": (0, 0)}, "no setting"),
        ({"algorithm": "lion"}, "not for lion"),
    ],
)
def test_a_split_that_would_be_a_guess_is_refused(keywords, words):
    with pytest.raises(Error, match=words):
        muon_groups(Mixed(), **keywords)


@pytest.mark.parametrize(
    ("kind", "others"),
    [
        ("GPT2LMHeadModel", {"transformer.wte.weight", "transformer.wpe.weight"}),
        ("LlamaForCausalLM", {"model.embed_tokens.weight", "lm_head.weight"}),
        ("LlamaForSequenceClassification", {"model.embed_tokens.weight", "score.weight"}),
        ("LlamaModel", {"embed_tokens.weight"}),
    ],
)
def test_a_language_models_tables_and_output_go_to_adamw(kind, others):
    kind = getattr(pytest.importorskip("transformers"), kind)
    model = kind(
        kind.config_class(vocab_size=32, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    )
    hidden, decayed, plain = (
        {id(param) for param in group["params"]} for group in muon_groups(model)
    )
    named = dict(model.named_parameters())
    assert decayed == {id(named[name]) for name in others}
    assert plain == {id(param) for param in named.values() if param.ndim == 1}
    assert hidden == set(map(id, named.values())) - decayed - plain


def test_the_last_layer_is_the_output_whatever_the_others_are_called():
    layers = {
        "output": nn.Linear(4, 4),
        "fc": nn.Linear(4, 4),
        "depth": nn.Conv1d(4, 4, 3, groups=4),
        "normed": nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3)),
        "out": nn.Linear(4, 1),
    }
    kinds = [
        (each.kind, each.matrices)
        for each in muon_groups(nn.ModuleDict(layers)).choices
        if each.kind != "bias"
    ]
    assert kinds == [
        ("hidden", None),
        ("hidden", None),
        ("depthwise filter", 1),
        ("gain", 1),
        ("hidden", 1),
        ("output layer", None),
    ]
    with pytest.raises(Error, match="lazy"):
        muon_groups(nn.LazyLinear(4))


def test_a_value_head_is_an_output_too_and_gpt2s_fused_weight_cannot_be_split():
    kind = pytest.importorskip("transformers").GPT2LMHeadModel
    model = nn.ModuleDict(
        {
            "v_head": nn.Linear(8, 2),
            "policy": kind(kind.config_class(vocab_size=32, n_embd=6, n_layer=1, n_head=2)),
        }
    )
    assert kinds_in(muon_groups(model))["v_head.weight"][0] == "output layer"
    with pytest.raises(Error, match="side by side"):
        muon_groups(model, matrices={"*.c_attn.weight": 3})


def test_adamw_does_not_take_over_prodigys_moments():
    param = torch.zeros(1, dtype=torch.float64)
    param.grad = torch.ones_like(param)
    optimizer = Optimizer([param], "prodigy")
    optimizer.step()
    optimizer.param_groups[0] = {"params": [param], "algorithm": "adamw", "lr": 1}
    optimizer.step()
    assert param.item() == pytest.approx(-1, abs=1e-5)
    assert optimizer.state[param].keys() == {"step", "exp_avg", "exp_avg_sq"}
