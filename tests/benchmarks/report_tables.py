"""Turns a run's figures into the generated parts of docs/performance.md."""

from collections.abc import Iterable, Mapping, Sequence

from report_measure import Rows, Run

AGAINST_PYTORCH = {
    "peer/adamw/gpt2": "AdamW, GPT-2 small",
    "peer/clip-adamw-zero/gpt2": "Unscale, check, clip, AdamW and zero, GPT-2 small",
    "peer/adamw-stochastic/gpt2": "Stochastic bfloat16 AdamW, GPT-2 small",
    "peer/adamw/1M": "AdamW, one tensor of 1M",
    "peer/adamw/1000x1K": "AdamW, 1000 tensors of 1K",
    "peer/adamax/64M": "AdaMax, 64M",
    "peer/adadelta/64M": "AdaDelta, 64M",
    "peer/rmsprop/64M": "Centred RMSProp, 64M",
    "peer/lars/64M": "LARS, 64M",
    "peer/lamb/64M": "LAMB, 64M",
    "peer/adafactor/8Kx8K": "Adafactor, 8192 × 8192",
    "peer/sparse-adagrad/16K-of-1Mx64": "Sparse AdaGrad, 16K random rows of 1M × 64",
    "peer/3-norm/64M": "3-norm of 64M",
    "peer/column-norms/8192x8192": "2-norms of the columns of 8192 × 8192",
}
MIXED_PRECISION = {
    "peer/clip-split/gpt2": "Float state",
    "peer/clip-split-bfloat16-state/gpt2": "bfloat16 state",
    "peer/clip-split-8-bit-state/gpt2": "8-bit state",
}
STORAGES = {
    "float, bfloat16 state": ("float", "bfloat16"),
    "float, 8-bit state": ("float", "8 bits"),
    "split, float state": ("bfloat16 with remainders", "float"),
    "split, bfloat16 state": ("bfloat16 with remainders", "bfloat16"),
    "split, 8-bit state": ("bfloat16 with remainders", "8 bits"),
    "stochastic": ("stochastic bfloat16", "bfloat16"),
    "stochastic, 8-bit state": ("stochastic bfloat16", "8 bits"),
}
STORED = {
    "storage/adamw/gpt2": "AdamW, GPT-2 small",
    "storage/adagrad/32M": "AdaGrad, 32M",
    "storage/lion/32M": "Lion, 32M",
    "storage/lamb/32M": "LAMB, 32M",
}
MUON = {
    "peer/muon/gpt2-48": "GPT-2 small's 48 hidden matrices",
    "peer/muon-in-float/gpt2-4": "One layer's 4",
}
RECIPES = {
    "recipe/prodigy/gpt2": "Prodigy, GPT-2 small",
    "recipe/cautious-adamw/gpt2": "Cautious AdamW, GPT-2 small",
    "recipe/muon/gpt2-8": "Muon, two layers' 8 matrices",
    "model/rowwise-adagrad/16K-of-1Mx64": "Row-wise AdaGrad, 16K rows of 1M × 64",
}
SPECIAL_CASES = {
    "update/adamApply/1K": "`adamApply` on 1K elements",
    "update/subnormal/1M": "`adamApply` on 1M, with subnormal state",
}
GROWTH = {
    "scaling/100M-parameters": "Clipped AdamW, 100M parameters",
    "scaling/10000-tensors-of-10K": "Clipped AdamW, 10,000 tensors of 10K",
    "model/adamw/1M-and-1000x1K": "AdamW, 1M parameters in one tensor",
    "scaling/16K-rows-of-4M": "Sparse AdaGrad, 16K rows of 4M",
    "scaling/rebind/1000x16": "New gradients for 1000 tensors of 16, and a step",
    "scaling/add/20000-column-blocks": "Adding 20,000 column blocks of one buffer, and a step",
    "scaling/add/20000-tables": "Adding 20,000 sparse tables, and a step",
}
OVERHEAD = {
    "scaling/memory/gpt2": "GPT-2 small",
    "scaling/memory/10000x10K": "10,000 tensors of 10K",
}
SHARED_CORES = {
    "threads/mul-then-adam": "`mul` (128 × 784 × 256) and Adam, in turn",
    "threads/sparse-step-on-busy-cores": "A sparse step, while other threads keep every core busy",
}


def number(x: float) -> str:
    """Three significant digits, or all digits before the point."""
    return f"{x:,.0f}" if x >= 99.95 or x == 0 else f"{x:#.3g}"


def ratio(x: float, y: float) -> str:
    return f"{x / y:.2f}" if x < 10 * y else number(x / y)


def over(times: Mapping[str, float], other: str) -> str:
    """gradstep's time ÷ another's."""
    return ratio(times["gradstep"], times[other])


def table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *lines])


def titled(rows: Rows, titles: Mapping[str, str]) -> Rows:
    return {title: rows[name] for name, title in titles.items()}


def between(rows: Rows, prefix: str, suffix: str = "") -> Rows:
    """The rows whose names have this prefix and suffix, by the rest of the name."""
    return {
        name.removeprefix(prefix).removesuffix(suffix): figures
        for name, figures in rows.items()
        if name.startswith(prefix) and name.endswith(suffix)
    }


def races(rows: Rows, *, as_cost: bool = False) -> str:
    """A line for each rival, with gradstep's speed-up over it, or `as_cost` with the inverse."""
    lines = []
    for title, times in rows.items():
        (_, ours), *rivals = times.items()
        start = [title, number(ours)]
        for name, theirs in rivals:
            result = ratio(ours, theirs) if as_cost else ratio(theirs, ours)
            lines.append([*start, name, number(theirs), result])
            start = ["", ""]
    if as_cost:
        return table(["Work", "ms", "Against", "Its ms", "Time ÷ its time"], lines)
    return table(["Work", "gradstep, ms", "Against", "Its ms", "Speed-up"], lines)


def against_torch(rows: Rows) -> str:
    return races(
        {
            title: {name.removeprefix("torch "): ms for name, ms in times.items()}
            for title, times in rows.items()
        }
    )


def without_floors(rows: Rows) -> Rows:
    return {
        title: {
            name: ms for name, ms in times.items() if not name.startswith(("floor", "one read"))
        }
        for title, times in rows.items()
    }


def grid(corner: str, rows: Rows) -> str:
    """The figures as they are, with a column for each quantity of the first row."""
    names = list(next(iter(rows.values())))
    lines = ([title, *(number(row[name]) for name in names)] for title, row in rows.items())
    return table([corner, *(name[0].upper() + name[1:] for name in names)], lines)


def memory(rows: Rows) -> str:
    def line(name: str, mb: Mapping[str, float]) -> list[str]:
        if "file" not in mb:
            return [name, number(mb["step"]), "", "", "", ""]
        extras = (f"{round(mb[key]):+}" for key in ("save", "load", "load over live state"))
        return [name, number(mb["step"]), *extras, number(mb["file"])]

    head = ["AdamW", "Step, MB", "Save", "Load", "Load over live state", "File, MB"]
    return table(head, (line(name, mb) for name, mb in rows.items()))


def storage(rows: Rows) -> str:
    columns = titled(rows, STORED)
    lines = (
        [*kinds, *(over(times, name) for times in columns.values())]
        for name, kinds in STORAGES.items()
    )
    return table(["Values and gradients", "State", *columns], lines)


def mpi_times(rows: Rows) -> str:
    lines = []
    for tensors, times in rows.items():
        ours, theirs = times.values()
        lines.append([tensors, number(ours), number(theirs), ratio(theirs, ours)])
    return table(["Tensors", "Sharded, ms", "All-reduce and plain step, ms", "Speed-up"], lines)


def functions(rows: Rows) -> str:
    def cell(times: Mapping[str, float]) -> str:
        bare = "floor without the norms' pass"
        return over(times, "floor") + (f" ({over(times, bare)})" if bare in times else "")

    lines = (
        [f"`{name}`", cell(times), cell(rows[f"update/{name}/1M"])]
        for name, times in between(rows, "update/", "/64M").items()
    )
    return table(["Time ÷ floor", "64M", "1M"], lines)


def algorithms(rows: Rows) -> str:
    named = {"`adamw` on GPT-2 small": rows["peer/adamw/gpt2"]}
    named |= {f"`{name}`": times for name, times in between(rows, "floor/", "/64M").items()}
    lines = ([name, number(t["gradstep"]), over(t, "floor")] for name, t in named.items())
    return table(["Algorithm", "ms", "Time ÷ floor"], lines)


def methods(rows: Rows) -> str:
    def cells(times: Mapping[str, float] | None) -> list[str]:
        if times is None:
            return ["", ""]
        return [over(times, "floor"), ratio(times["torch"], times["gradstep"])]

    narrow = between(rows, "method/", f"/{4096**2 // 10}x10")
    lines = (
        [f"`{name}`", *cells(times), *cells(narrow.get(name))]
        for name, times in between(rows, "method/", "/4096x4096").items()
    )
    head = ["Method", "Time ÷ floor", "Speed-up", "Rows of 10: time ÷ floor", "Speed-up"]
    return table(head, lines)


def norms(rows: Rows) -> str:
    lines = [
        [p, *(over(rows[f"norm/p={p}/axis{axis}/64M"], "one read") for axis in range(3))]
        for p in between(rows, "norm/p=", "/axis0/64M")
    ]
    lines.append(["`getNorm2`, of all", "", "", over(rows["norm/getNorm2/64M"], "one read")])
    return table(["p", "First axis", "Middle", "Last"], lines)


def overhead(rows: Rows) -> str:
    keys = ["MB of operands and state", "MB more in a step", "MB more with a save and a load"]
    lines = ([title, *(f"{mb[key]:,.1f}" for key in keys)] for title, mb in rows.items())
    return table(["AdamW", *keys], lines)


def threads(rows: Rows) -> str:
    sizes = between(rows, "threads/adamApply/")
    named = {f"`adamApply` on {size} elements": times for size, times in sizes.items()}
    lines = []
    for title, times in (named | titled(rows, SHARED_CORES)).items():
        default, alone = times.values()
        lines.append([title, number(default), number(alone), ratio(alone, default)])
    return table(["Work", "Default threads, ms", "One thread, ms", "Speed-up"], lines)


def blocks(about: Mapping[str, str], run: Run) -> dict[str, str]:
    """The text for each of the page's markers."""
    cpp = run["models"] | run["storage"] | run["muon"] | run["kernels"] | run["scaling"]
    (hooks, hook_times), *backward_memory = run["backward"].items()
    return {
        "where": f"The machine: {about['CPU']}, with {about['Threads']} threads.",
        "python": races(run["steps"] | run["fsdp"]),
        "memory": memory(run["memory"]),
        "overhead": overhead(titled(cpp, OVERHEAD)),
        "pytorch": against_torch(without_floors(titled(cpp, AGAINST_PYTORCH))),
        "storage": storage(cpp),
        "mixed-precision": against_torch(titled(cpp, MIXED_PRECISION)),
        "muon": against_torch(titled(cpp, MUON)),
        "recipes": races(run["recipes"]),
        "recipe-costs": races(titled(cpp, RECIPES), as_cost=True),
        "backward-times": races(
            {
                f"{hooks}, from Python": hook_times,
                "GPT-2 small, tensor by tensor, from C++": cpp["model/adamw/gpt2-by-tensor"],
            }
        ),
        "backward-memory": grid("AdamW", dict(backward_memory)),
        "mpi-times": mpi_times(run["mpi-times"]),
        "mpi-traffic": grid("Ranks", run["mpi-traffic"]),
        "functions": functions(cpp),
        "algorithms": algorithms(cpp),
        "special-cases": races(titled(cpp, SPECIAL_CASES), as_cost=True),
        "methods": methods(cpp),
        "norms": norms(cpp),
        "growth": races(titled(cpp, GROWTH), as_cost=True),
        "threads": threads(cpp),
        "machine": table(["", "This run"], about.items()),
    }
