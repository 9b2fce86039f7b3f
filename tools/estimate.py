"""Estimates for processors that are not at hand. Nothing here is timed.

python -m tools.estimate loops [NET...]   each network's multiplying loops through llvm-mca, for Cortex-A72 and A76
python -m tools.estimate cores [NET...]   the share of 4, 8 and 16 cores that the schedule keeps busy
"""

import argparse
import re
import subprocess
from collections import defaultdict
from math import ceil

import darkparse
from darkparse.compiler import codegen
from darkparse.compiler.ir import Module
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.target import target_for
from darkparse.runtime.program import planned
from tools.benchmark.material import add_keep_option, open_material

# Of 128 bits. LLVM models the A76 as an A57, so its twin for servers, the Neoverse N1, stands in for it.
FMAS_PER_CYCLE = {"cortex-a72": 1, "neoverse-n1": 2}
BARRIER_CYCLES = 4000  # for all threads to start and finish a stage


def inner_loops(assembly):
    """The instructions of each loop that is one basic block."""
    for label, body in re.findall(r"(?ms)^(\.LBB\w+):[^\n]*\n(.*?)(?=^\.L)", assembly):
        lines = [line for line in body.splitlines() if re.match(r"\t[a-z]", line)]
        ends = [number for number, line in enumerate(lines) if line.endswith(f"\t{label}")]
        if ends:
            yield lines[: ends[0]]


def cycles_per_turn(lines, cpu, program):
    words = [program, "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=100", "-all-views=0", "-summary-view"]
    report = subprocess.run(words, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / 100


def loops(graph, program):
    """For each kind of kernel, its share of the work, and how near its loop with the most FMAs comes to the peak."""
    plan, rows = planned(graph, target := target_for("arm64", "neon", 1)), defaultdict(list)
    work = defaultdict(float)
    for call in plan.schedule.calls:
        for kernel in getattr(call.kernel, "links", [call.kernel]):
            work[kernel] += kernel.cycles()
    for kernel, cycles in work.items():
        (module := Module(target)).define("kernel", kernel.phases()[0].as_function)
        text = codegen.assembly(codegen.Source(str(module), [], target.triple, target.cpu, target.features))
        counted = [(sum("fmla" in line for line in loop), loop) for loop in inner_loops(text + "\n.L")]
        fmas, loop = max(counted, key=lambda one: (one[0] > 7, one[0] / len(one[1])), default=(0, []))
        if fmas > 7:
            shares = [fmas / peak / cycles_per_turn(loop, cpu, program) for cpu, peak in FMAS_PER_CYCLE.items()]
            rows[str(kernel).split()[0]].append((cycles, shares))
    for kind, own in rows.items():
        total = sum(cycles for cycles, _ in own)
        means = (total / sum(cycles / shares[n] for cycles, shares in own) for n in range(len(FMAS_PER_CYCLE)))
        yield [kind, f"{total / sum(work.values()):.0%}", *(f"{mean:.0%}" for mean in means)]


def busy_share(graph, threads, precision):
    """One core's cycles, over those that `threads` cores spend, which include waiting and work that is done twice."""

    def elapsed(count):
        target, total = target_for("x86_64", "avx512vnni", count), 0
        for stage in planned(graph, target, precision).schedule.stages:
            for call, _, phase in stage.steps:
                rounds = 1 if isinstance(call.kernel, Winograd) else ceil(phase.items / count) * count / phase.items
                total += call.kernel.cycles() * rounds / count + BARRIER_CYCLES * (min(count, phase.items) > 1)
        return total

    return elapsed(1) / threads / elapsed(threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["loops", "cores"])
    parser.add_argument("nets", nargs="*", default=["yolov2", "yolov4-tiny"])
    parser.add_argument("--mca", default="llvm-mca", help="the program, from LLVM 22 or later")
    add_keep_option(parser)
    arguments = parser.parse_args()
    codegen.leave_loops_as_written()
    with open_material(arguments.keep) as material:
        for name in arguments.nets:
            graph = darkparse.load(material.cfg(name)).body.graph
            if arguments.what == "loops":
                rows = loops(graph, arguments.mca)
            else:
                rows = ([one, *(f"{busy_share(graph, n, one):.0%}" for n in (4, 8, 16))] for one in ("fp32", "int16"))
            for row in rows:
                print("|", " | ".join([name, *row]), "|")


if __name__ == "__main__":
    main()
