import argparse
import os
import platform
import re
import sys
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

from darkparse.export import int8
from tools import benchmark
from tools.benchmark.chart import draw_chart
from tools.benchmark.material import VIDEO, add_keep_option, open_material
from tools.benchmark.race import race, words_for
from tools.benchmark.report import report, shown

USUAL = (416, 416)
NETS = dict.fromkeys(["yolov2", "yolov2-tiny", "yolov3", "yolov4", "yolov4-tiny", "yolov7-tiny"], USUAL)
NETS |= {"yolo-fastest-1.1": (320, 320), "yolo-lite-voc": (224, 224), "enet-coco": USUAL, "resnet50": (256, 256)}
OTHER_NETS = {  # the kernels were not tuned on these
    "yolov3-tiny-prn": (640, 384),
    "yolov4-csp": (512, 320),
    "darknet19": (256, 256),
    "mobilenetv2-yolo": (320, 320),
}
DEPTHWISE_NETS = ("yolo-fastest-1.1", "enet-coco", "mobilenetv2-yolo")
ENGINES = {"darkparse": "darkparse", "OpenCV": "opencv", "onnxruntime": "onnxruntime", "OpenVINO": "openvino"}
ENGINES |= {"ncnn": "ncnn", "MNN": "mnn"}
WITHOUT_AVX512 = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR AVX512_SKX",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
}
WITH_LOWER_DEFAULTS = ("OpenVINO", "ncnn", "MNN")


class Benchmark:
    """Each method named in GROUPS prints some rows."""

    GROUPS = ("forward", "others", "int8", "throughput", "frames", "process")

    def __init__(self, material, threads, rounds, only=None, engines=ENGINES):
        self.material, self.threads, self.rounds, self.only = material, threads, rounds, only
        self.engines, self.forward_results = engines, {}

    def chosen(self, names):
        return [name for name in names if (not self.only or name in self.only) and self.material.cfg(name)]

    def forward_words(self, engine, name, size, threads=None, **options):
        if engine in ("darkparse", "opencv"):
            model = self.material.cfg(name)
        elif engine == "litert":
            model = self.material.for_litert(name, size)
        elif engine == "onnxruntime" and options.get("batch", 1) > 1:
            model = self.material.converted(name, size, "_dynamic", dynamic=True)
        else:
            model = self.material.converted(name, size)
        return model and words_for("forward", threads or self.threads, engine=engine, model=model, size=size, **options)

    def forward(self, nets=NETS):
        for name in self.chosen(nets):
            is_limited = self.engines is not ENGINES  # to AVX2, where each engine's default is fp32
            engines = self.engines | ({"LiteRT": "litert"} if name in DEPTHWISE_NETS and not is_limited else {})
            contenders = {label: self.forward_words(engine, name, nets[name]) for label, engine in engines.items()}
            lower = {f"{label} default": label for label in WITH_LOWER_DEFAULTS if not is_limited}
            for label, same in (lower | {"darkparse int16": "darkparse"}).items():
                contenders[label] = self.forward_words(engines[same], name, nets[name], lower=True)
            peers = [label for label in contenders if not label.startswith("darkparse")]  # each lacks some layer
            turns = race({label: words for label, words in contenders.items() if words}, self.rounds, optional=peers)
            peers, work = [label for label in peers if label in turns], f"{name} at {nets[name][0]}x{nets[name][1]}"
            self.forward_results[name, nets[name]] = (
                report(f"{work}, fp32", turns, among=[label for label in peers if label not in lower]),
                report(
                    "int16, against defaults",
                    turns,
                    "darkparse int16",
                    among=[label for label in peers if label not in lower.values()],
                ),
            )
            report("int16, against our fp32", turns, "darkparse int16", among=["darkparse"])

    def others(self):
        self.forward(OTHER_NETS)

    def int8(self):
        for name in self.chosen(NETS):
            size, samples = NETS[name], self.material.images(4)
            # The noise of generated weights means nothing, so all their inner layers are quantized, as by NNCF.
            with patch.object(int8, "MAX_NOISE", 1e3 if self.material.is_generated(name) else int8.MAX_NOISE):
                model = self.material.converted(name, size, "_int8", precision="int8", calibrate=samples)
            on_our_file = partial(words_for, "forward", self.threads, model=model, size=size)
            contenders = {
                "darkparse int8": on_our_file(engine="darkparse"),
                "OpenVINO int8": on_our_file(engine="openvino", lower=True),
                "OpenVINO int8 by NNCF": self.forward_words("openvino", name, size, lower=True, quantize=True),
            }
            report(f"{name}, int8", race(contenders, self.rounds, optional=list(contenders)[1:]), "darkparse int8")

    def throughput(self):
        """Each engine tries all threads on one batch, and a process for each thread, with batches of 1 and 4."""
        for name in self.chosen(["yolov2", "yolov4-tiny"]):
            best, copies = {}, {}
            for label, engine in ENGINES.items():
                ways = {
                    f"{label} ({count} x {self.threads // count} threads, batch {batch})": (count, batch)
                    for count in {1, self.threads}
                    for batch in ((1,) if engine == "ncnn" else (1, 4))  # ncnn has no batches
                }
                copies |= {way: count for way, (count, _) in ways.items()}
                contenders = {
                    way: self.forward_words(engine, name, USUAL, self.threads // count, batch=batch, steady=True)
                    for way, (count, batch) in ways.items()
                }
                trials = race(contenders, 2, copies)
                way = min(trials, key=lambda way: min(turn["ms"] for turn in trials[way]))
                best[way] = contenders[way]
            report(f"{name}, an image at the best batch and split", race(best, self.rounds, copies), next(iter(best)))

    def frames(self):
        counts = {"yolov2": 32, "yolov4-tiny": 64, "yolo-fastest-1.1": 128, "yolo-lite-voc": 128}
        for name in self.chosen(counts):
            sources = {"JPEG folder": self.material.images(counts[name])}
            sources |= {"video": VIDEO} if counts[name] == 128 and VIDEO.exists() else {}
            for kind, source in sources.items():
                job = {
                    "model": self.material.cfg(name),
                    "size": NETS[name],
                    "conf": self.material.conf(name),
                    "source": source,
                }
                contenders = {
                    who: words_for(f"{who.lower()}_frames", self.threads, **job) for who in ("darkparse", "OpenCV")
                }
                contenders["darkparse int16"] = words_for("darkparse_frames", self.threads, precision="int16", **job)
                turns = race(contenders, self.rounds)
                boxes = " and ".join(f"{turns[who][0]['boxes']:.0f}" for who in ("darkparse", "OpenCV"))
                report(f"{name}, {kind} ({boxes} boxes a frame)", turns)
                report("the same in int16", turns, "darkparse int16")

    def process(self):
        """Whole commands. The cache of machine code is empty, unless a row says otherwise."""
        for name, size, count in (("yolov2", USUAL, 128), ("yolo-lite-voc", NETS["yolo-lite-voc"], 1024)):
            if self.chosen([name]):
                turns = self._detecting(name, size, next(self.material.images(4).iterdir()), self.rounds)
                report(f"{name}, one image", turns)
                turns = self._detecting(name, size, self.material.images(count), 1)
                report(f"{name}, {count} JPEGs", turns)
                report("the same with its code cached", turns, "darkparse again")
                report("its peak memory", turns, unit="MB")
        if self.chosen(["yolov2"]):
            words = [sys.executable, "-m", "darkparse", "convert", cfg := self.material.cfg("yolov2")]
            (turns,) = race({"convert": words_for("command", self.threads, words=words)}, self.rounds).values()
            elapsed, peak = (median(turn[unit] for turn in turns) for unit in ("ms", "MB"))
            share = peak * 1e6 / cfg.with_suffix(".weights").stat().st_size
            print(f"| yolov2, `convert`, ms | {shown(elapsed)} | | peak memory {share:.1f}x the weights |")

    def _detecting(self, name, size, source, rounds):
        cfg, conf = self.material.cfg(name), self.material.conf(name)
        ours = [sys.executable, "-m", "darkparse", "detect", source, "-m", cfg, "--conf", str(conf), "--device", "cpu"]
        ours += ["--threads", str(self.threads), "--format", "jsonl", "--no-save"]
        theirs = words_for("opencv_frames", self.threads, model=cfg, size=size, conf=conf, source=source)
        contenders = {
            "darkparse": words_for("command", self.threads, words=ours),
            "darkparse again": words_for("command", self.threads, words=ours, cache=self.material.folder / "cache"),
            "OpenCV": words_for("command", self.threads, words=theirs),
        }
        return race(contenders, rounds)


def _cpu_info():
    return info.read_text() if (info := Path("/proc/cpuinfo")).exists() else ""


def cpu_flags():
    return set(_cpu_info().split())


def processor():
    name = re.search(r"model name\s*: (.*)", _cpu_info())
    features = sorted({"avx2", "avx512f", "avx512_vnni", "avx512_bf16"} & cpu_flags())
    return f"{name[1] if name else platform.machine()} ({', '.join(features)})"


def main():
    parser = argparse.ArgumentParser(description=benchmark.__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"some of {', '.join(Benchmark.GROUPS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", metavar="NET")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the groups forward and others")
    parser.add_argument(
        "--avx2", action="store_true", help="limit darkparse, OpenVINO and OpenCV to AVX2, and run only those"
    )
    add_keep_option(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(Benchmark.GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    if hasattr(os, "sched_setaffinity"):  # holds decoders and BLAS to the same cores too
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    engines = ENGINES
    if arguments.avx2:
        os.environ |= WITHOUT_AVX512
        engines = {label: ENGINES[label] for label in ("darkparse", "OpenVINO", "OpenCV")}
    print(f"{processor()}, {arguments.threads} threads, median of {arguments.rounds} rounds\n")
    print("| Work | darkparse | Peers | Gain on the best peer |\n|---|---|---|---|")
    with open_material(arguments.keep) as material:
        runs = Benchmark(material, arguments.threads, arguments.rounds, arguments.only, engines)
        for group in arguments.groups or Benchmark.GROUPS:
            getattr(runs, group)()
    if arguments.chart and runs.forward_results:
        draw_chart(arguments.chart, runs.forward_results, OTHER_NETS)


if __name__ == "__main__":
    main()
