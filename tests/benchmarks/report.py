"""Measures everything once, then rewrites docs/performance.md's tables and its picture."""

import argparse
import json
import re
import time
from collections.abc import Mapping
from pathlib import Path

from report_measure import PARTS, machine
from report_picture import draw
from report_tables import blocks

BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str, texts: Mapping[str, str]) -> str:
    """Replaces what stands between each pair of markers, and leaves the prose."""
    if unmatched := {match[2] for match in BLOCK.finditer(page)} ^ texts.keys():
        raise SystemExit(f"the page's markers and the tables differ in {sorted(unmatched)}")
    return BLOCK.sub(lambda match: f"{match[1]}\n{texts[match[2]]}\n\n{match[3]}", page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the directory of gradstep_benchmarks")
    some = parser.add_mutually_exclusive_group()
    some.add_argument("--redraw", action="store_true", help="use the saved figures")
    some.add_argument("--only", nargs="+", choices=PARTS, help="use saved figures for the rest")
    parser.add_argument("--rounds", type=int, help="for every row, to try the command quickly")
    parser.add_argument(
        "--out",
        type=Path,
        default=(docs := Path(__file__).resolve().parents[2] / "docs"),
        help="write the page and the picture here, and not in docs/",
    )
    flags = parser.parse_args()

    build = flags.build.resolve()
    files = {name: build / "figures" / f"{name}.json" for name in ("machine", *PARTS)}
    if not flags.redraw:
        files["machine"].parent.mkdir(exist_ok=True)
        if not flags.only:
            for file in files.values():
                file.unlink(missing_ok=True)  # a run that fails must not be mixed with an older one
        files["machine"].write_text(json.dumps(machine(build), indent=1))
        for name in flags.only or PARTS:
            start = time.monotonic()
            files[name].write_text(json.dumps(PARTS[name](build, flags.rounds), indent=1))
            print(f"report: {name} took {time.monotonic() - start:.0f} s\n", flush=True)

    if missing := [name for name in PARTS if not files[name].exists()]:
        raise SystemExit(f"some figures are missing; measure them with --only {' '.join(missing)}")
    about = json.loads(files["machine"].read_text())
    run = {name: json.loads(files[name].read_text()) for name in PARTS}
    page = filled((docs / "performance.md").read_text(), blocks(about, run))
    flags.out.mkdir(parents=True, exist_ok=True)
    (flags.out / "performance.md").write_text(page)
    draw(about, run, flags.out / "performance.png")
    print(f"report: wrote performance.md and performance.png in {flags.out}")


if __name__ == "__main__":
    main()
