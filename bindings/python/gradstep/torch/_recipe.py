"""Splits a model into the groups of the mixed recipe."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gradstep._library import Error, traits_of
from gradstep.torch._names import MATRICES, defaults_of

# A tied parameter takes the first of these kinds that any of its uses has.
_KINDS = "embedding", "output layer", "bias", "gain", "depthwise filter", "hidden"
_EMBEDDING, _OUTPUT, _BIAS, _GAIN, _DEPTHWISE, _HIDDEN = _KINDS
_HEADS = re.compile(r"(\w+_)?(heads?|classifier|score)")
_TABLES = re.compile(r"(^|_)(emb|pos|tokens?)(_|$)")


class Choice(NamedTuple):
    name: str
    param: Tensor
    kind: str
    #: Of a hidden one, if its shape does not say it.
    matrices: int | None


class Groups(list[dict[str, Any]]):
    """Parameter groups for `Optimizer`. Print them to see where each parameter went, and why."""

    def __init__(self, choices: Sequence[Choice], muon: Mapping[str, Any]) -> None:
        self.choices = choices
        self._algorithm = muon["algorithm"]
        hidden = [each for each in choices if each.kind == _HIDDEN]
        for count in dict.fromkeys(each.matrices for each in hidden):
            alike = [each.param for each in hidden if each.matrices == count]
            self.append({"params": alike, **muon, MATRICES: count})
        for kinds, settings in (
            ((_EMBEDDING, _OUTPUT, _DEPTHWISE), {}),
            ((_BIAS, _GAIN), {"weight_decay": 0.0}),
        ):
            if params := [each.param for each in choices if each.kind in kinds]:
                self.append({"params": params, "algorithm": "adamw", **settings})

    def __repr__(self) -> str:
        def how(choice: Choice) -> str:
            if choice.kind == _HIDDEN:
                return f"{self._algorithm}" + (
                    f", matrices={choice.matrices}" if choice.matrices else ""
                )
            return "adamw, no decay" if choice.kind in (_BIAS, _GAIN) else "adamw"

        rows = [
            (each.name, str(list(each.param.shape)), each.kind, how(each)) for each in self.choices
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def muon_groups(
    model: nn.Module,
    algorithm: str = "muon",
    *,
    output: str | Collection[str] | None = None,
    matrices: Mapping[str, int] | None = None,
    **settings: Any,
) -> Groups:
    """Gives the hidden matrices to Muon and the rest to AdamW, with no decay of biases and gains.

    Args:
        algorithm: "muon" or "normuon".
        output: the output layers' parameters, by patterns such as "head.*", if the guess is wrong.
        matrices: by such patterns, how many matrices a parameter holds, one under another.
        settings: of the hidden matrices. Unless adjust_lr_fn is given, AdamW's rate suits them.
    """
    if not isinstance(model, nn.Module):
        raise Error(f"muon_groups() takes the model itself, but got a {type(model).__name__}")
    if not traits_of(algorithm).takes_matrices:
        raise Error(f"muon_groups() is for muon or normuon, not for {algorithm}")
    if unknown := sorted(settings.keys() - defaults_of(algorithm).keys()):
        raise Error(f"{algorithm} has no setting {unknown[0]!r}")
    if not isinstance(matrices, Mapping | None):
        raise Error(f"matrices must be a dict such as {{'*.qkv.weight': 3}}, but is {matrices!r}")
    named = dict(model.named_parameters(remove_duplicate=False))
    if any(map(is_lazy, named.values())):
        raise Error("the model has lazy layers; run it once, so that their shapes are known")
    patterns = [output] if isinstance(output, str) else output
    outputs = {id(each) for pattern in patterns or () for each in _matching(named, pattern)}
    counts = {
        id(each): count
        for pattern, count in (matrices or {}).items()
        for each in _matching(named, pattern)
    }
    if output is None:
        outputs = {id(each) for layer in _output_layers(model) for each in layer.parameters()}

    choices: dict[int, Choice] = {}
    for name, param in named.items():
        # Weight normalization keeps the parts of "weight" under a longer name.
        path, _, last = re.sub(r"parametrizations\.(\w+)\.original\d*$", r"\1", name).rpartition(
            "."
        )
        owner = model.get_submodule(path)
        kind = _kind_of(f"{path}.{last}", param, owner, id(param) in outputs)
        choice = Choice(name, param, kind, counts.get(id(param), _matrices_in(owner, last)))
        if kind == _HIDDEN and type(owner).__name__ == "Conv1D" and (choice.matrices or 1) > 1:
            raise Error(
                f"{name} is stored as [inputs, outputs], so its matrices lie side by side, and"
                " not one under another; leave it out of `matrices`"
            )
        known = choices.get(id(param), choice)
        if param.requires_grad:
            choices[id(param)] = min(known, choice, key=lambda each: _KINDS.index(each.kind))
    for name, tensor, kind, count in choices.values():
        if kind == _HIDDEN and tensor.ndim == 3 and count is None:
            raise Error(
                f"{name} has the shape {list(tensor.shape)}; say how many matrices it holds:"
                f" matrices={{{name!r}: {tensor.shape[0]}}} for a stack, or 1 for a filter"
            )
    muon = {"algorithm": algorithm, "adjust_lr_fn": "match_rms_adamw"} | settings
    return Groups(list(choices.values()), muon)


def _matching(named: Mapping[str, Tensor], pattern: str) -> list[Tensor]:
    if found := [param for name, param in named.items() if fnmatchcase(name, pattern)]:
        return found
    raise Error(
        f"no parameter has a name like {pattern!r}; the last is {next(reversed([*named]), None)!r}"
    )


def _is_matrix(param: Tensor | None) -> bool:
    return isinstance(param, Tensor) and param.ndim > 1


def _output_layers(model: nn.Module) -> list[nn.Module]:
    """What a transformers model names, and the last layer of each head, or else of all."""

    def last_layer(module: nn.Module) -> list[nn.Module]:
        return [each for each in module.modules() if _is_matrix(getattr(each, "weight", None))][-1:]

    paths = {each: path.split(".") for path, each in model.named_modules()}
    # A number with more after it marks one of several blocks.
    outside = [each for each, path in paths.items() if not any(map(str.isdigit, path[:-1]))]
    heads = [
        layer for each in outside if _HEADS.fullmatch(paths[each][-1]) for layer in last_layer(each)
    ]
    asks = [each.get_output_embeddings for each in paths if hasattr(each, "get_output_embeddings")]
    named = [layer for ask in asks if callable(ask) and (layer := ask()) is not None]
    # A transformers model without a head ends in a hidden layer of its last block.
    last = [layer for layer in last_layer(model) if layer in outside or not asks]
    return named + (heads or last)


def _kind_of(name: str, param: Tensor, owner: nn.Module, is_output: bool) -> str:
    *_, parent, module, last = "", *name.lower().split(".")
    is_filter = isinstance(owner, nn.modules.conv._ConvNd)
    if "bias" in last:
        return _BIAS
    is_thin = sum(size > 1 for size in param.shape) < 2
    # Mamba's A_log has a rate for each channel and state.
    is_gain = (
        isinstance(owner, nn.LayerNorm | nn.RMSNorm)
        or last == "a_log"
        or hasattr(param, "_no_weight_decay")
    )
    if (
        is_gain
        or param.ndim < 2
        or (is_thin and not is_output and not isinstance(owner, nn.Embedding))
    ):
        return _GAIN
    if isinstance(owner, nn.Embedding | nn.EmbeddingBag):
        return _EMBEDDING
    if is_output or (is_filter and len(param) == 1):
        return _OUTPUT
    if "embed" in parent + module + last or _TABLES.search(last):
        return _EMBEDDING
    return _DEPTHWISE if is_filter and owner.groups != 1 and param.shape[1] == 1 else _HIDDEN


def _matrices_in(owner: nn.Module, name: str) -> int | None:
    if isinstance(owner, nn.MultiheadAttention) and name == "in_proj_weight":
        return 3
    return 1 if isinstance(owner, nn.Conv1d | nn.ConvTranspose1d) else None
