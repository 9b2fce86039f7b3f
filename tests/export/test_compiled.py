"""Compiled models, as a program that has only onnxruntime meets them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import darkparse
from darkparse.compiler.target import LEVELS
from darkparse.doctor import cases
from darkparse.errors import ModelError, OutputError
from darkparse.export.compiled import linking
from darkparse.export.compiled.platforms import SUFFIXES, platform_named, this_platform
from darkparse.sources.images import write_image
from tests.nets import CASES, noise_image, write_case, write_model

pytestmark = pytest.mark.skipif(not find_spec("ziglang") or not this_platform(), reason="needs the compile extra")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
slow = pytest.mark.slow

REORG, YOLO = "region-passthrough", "yolo-two-heads"
NEEDS_ITS_LIBRARY = r"library is not registered .* another model or build\. Register the 'region-passthrough\.compiled'"


def library_of(model):
    return model.with_suffix(this_platform().suffix)


def options_with(*models, threads=2):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    for model in models:
        options.register_custom_ops_library(str(library_of(model).absolute()))
    return options


def session_of(model, options=None):
    return onnxruntime.InferenceSession(model, options or options_with(model), providers=["CPUExecutionProvider"])


def interface(session):
    ports = [(port.name, port.shape, port.type) for port in (*session.get_inputs(), *session.get_outputs())]
    return ports, session.get_modelmeta().custom_metadata_map


def batch_of(session, images=1, seed=0):
    return np.random.default_rng(seed).random((images, *session.get_inputs()[0].shape[1:]), np.float32)


def assert_close(session, reference, batch, tolerance=1e-4):
    for ours, theirs in zip(*(one.run(None, {"images": batch}) for one in (session, reference)), strict=True):
        assert ours.shape == theirs.shape and theirs.size
        assert np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """For two networks, the compiled file and a session of the plain one. Each takes any batch."""
    folder, result = tmp_path_factory.mktemp("compiled"), {}
    for name in (REORG, YOLO):
        cfg = write_case(folder, name)[0]
        plain = session_of(darkparse.convert(cfg, output=folder, dynamic=True), options_with())
        result[name] = darkparse.convert(cfg, output=folder, dynamic=True, compile=True), plain
    return result


def test_the_command_writes_two_files_and_says_how_to_use_them(cli, here):
    result = cli("convert", write_model(here), "--compile")
    library = f"base.compiled{this_platform().suffix}"
    assert {path.name for path in here.iterdir()} == {"base.cfg", "base.weights", "base.compiled.onnx", library}
    assert f"Library: {library}, for {platform_named(None)}" in result.stderr


@pytest.mark.parametrize(
    "layout", ["end-to-end", *(pytest.param(n, marks=slow) for n in ("decoded", "raw", "best-class"))]
)
def test_a_layout_is_that_of_the_plain_file(here, layout):
    cfg = write_case(here, REORG)[0]
    plain = session_of(darkparse.convert(cfg, layout=layout, resize="letterbox"), options_with())
    compiled = session_of(darkparse.convert(cfg, layout=layout, resize="letterbox", compile=True))
    assert interface(compiled) == interface(plain)
    assert_close(compiled, plain, noise_image(101, 57) if layout == "end-to-end" else batch_of(plain))


@slow
def test_a_classifier_with_batches(shared, here):
    cfg = shared / "data/models/mnist-lenet/mnist-lenet.cfg"
    plain = session_of(darkparse.convert(cfg, dynamic=True), options_with())
    compiled = session_of(darkparse.convert(cfg, dynamic=True, compile=True))
    assert interface(compiled) == interface(plain)
    assert_close(compiled, plain, batch_of(compiled, 7))


@slow
@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.json"))[::4])
def test_outputs_are_darknet_s(here, name):
    cfg, case = write_case(here, name)
    session = session_of(darkparse.convert(cfg, layout="raw", compile=True, target="native"))
    expected = [layer for layer in case["layers"] if "values" in layer][-1]
    output = session.run(None, {"images": cases.network_input(case)})[-1]
    assert np.abs(cases.sample(output, len(expected["values"])) - expected["values"]).max() < 1e-3 * expected["rms"]


@slow
@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_integers_give_the_bits_that_load_gives(here, precision):
    if not this_platform().target(1).int16_gain:
        pytest.skip("needs AVX2")
    write_image(here / "images/noise.png", noise_image(200, 200))
    options = {
        "precision": precision,
        "layout": "raw",
        "dynamic": True,
        "calibrate": "images" if precision == "int8" else None,
    }
    model = darkparse.convert("codes", compile=True, target="native", threads=2, **options)
    assert model.name == f"codes.raw.{precision}.compiled.onnx"
    session = session_of(model)
    if precision == "int8":
        reference = darkparse.load(darkparse.convert("codes", **options), device="cpu", threads=2)
    else:
        reference = darkparse.load("codes", device="cpu", threads=2, precision=precision)
    batch = batch_of(session, 5)
    exact = darkparse.load("codes", device="cpu", threads=2).forward(batch)
    for ours, theirs, fp32 in zip(session.run(None, {"images": batch}), reference.forward(batch), exact, strict=True):
        np.testing.assert_array_equal(ours, theirs)
        assert not np.array_equal(ours, fp32)


@slow
def test_int16_is_fp32_where_it_would_gain_nothing(here):
    with pytest.warns(darkparse.DarkparseWarning, match="Compiling in fp32"):
        model = darkparse.convert(write_model(here), compile=True, target="linux-arm64", precision="int16")
    assert {entry.key: entry.value for entry in onnx.load(model).metadata_props}["darkparse_precision"] == "fp32"


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_any_batch_on_any_number_of_threads(models, threads):
    model, plain = models[REORG]
    session = session_of(model, options_with(model, threads=threads))
    for images in (1, 5, 2, 1):
        assert_close(session, plain, batch_of(session, images))


def test_two_models_share_options_and_run_from_several_threads(models):
    options = options_with(*(model for model, _ in models.values()))
    pairs = [(session_of(model, options), plain) for model, plain in models.values()]
    del options

    def check(seed):
        session, plain = pairs[seed % 2]
        assert_close(session, plain, batch_of(session, 1 + seed % 3, seed))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(60)))


def test_a_missing_library_and_another_model_s_are_named(models):
    for options in (options_with(), options_with(models[YOLO][0])):
        with pytest.raises(Exception, match=NEEDS_ITS_LIBRARY):
            session_of(models[REORG][0], options)


def test_a_library_with_other_weights_is_refused(models, here):
    weights = write_case(here, REORG)[0].with_suffix(".weights")
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32(0.5).tobytes())
    other = darkparse.convert(weights.with_suffix(".cfg"), dynamic=True, compile=True)
    with pytest.raises(Exception, match=NEEDS_ITS_LIBRARY):
        session_of(models[REORG][0], options_with(other))


def test_a_wrong_shape_is_an_error_even_if_the_file_allows_it(models):
    model, plain = models[REORG]
    session, edited = session_of(model), onnx.load(model)
    _, channels, height, width = (batch := batch_of(session)).shape
    with pytest.raises(Exception, match="invalid dimensions for input: images"):
        session.run(None, {"images": batch[..., 1:]})
    edited.graph.input[0].type.tensor_type.ClearField("shape")
    session = session_of(edited.SerializeToString(), options_with(model))
    for wrong in (batch[..., 1:], batch[:, :1], batch[:, :, 1:], batch[0], batch[None], batch[:0]):
        with pytest.raises(Exception, match=rf"compiled for an input of shape \[N, {channels}, {height}, {width}\]"):
            session.run(None, {"images": wrong})
    assert_close(session, plain, batch)


SESSIONS = """
import numpy as np, onnxruntime
for number in range(1, 301):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.register_custom_ops_library("./codes.compiled.so")
    session = onnxruntime.InferenceSession("codes.compiled.onnx", options, providers=["CPUExecutionProvider"])
    session.run(None, {"images": np.zeros(session.get_inputs()[0].shape, np.float32)})
    del options, session
    if number in (100, 300):
        print(int(open("/proc/self/statm").read().split()[1]) / 256)
assert "codes.compiled" not in open("/proc/self/maps").read()
"""


@slow
@on_linux
def test_200_sessions_leave_memory_level(here):
    """One session's own memory is over 3 MB."""
    darkparse.convert("codes", compile=True)
    before, after = map(float, subprocess.check_output([sys.executable, "-c", SESSIONS]).split())
    assert after - before < 3


@on_linux
def test_weights_are_mapped_read_only(here):
    model = darkparse.convert("codes", compile=True)
    _session, read_only = session_of(model), 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        if str(here) in line and " r--p " in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            read_only += end - start
    assert read_only > 0.9 * library_of(model).stat().st_size > 10 * model.stat().st_size


def test_darkparse_names_the_file_to_use(models):
    with pytest.raises(ModelError, match=r"loads no library for a model\. Give it \S+region-passthrough\.onnx,"):
        darkparse.load(models[REORG][0])


def test_a_compiled_file_is_not_a_second_model_in_the_folder(here):
    darkparse.convert(write_model(here))
    (here / "base.compiled.onnx").write_bytes((here / "base.onnx").read_bytes())
    assert darkparse.load().size == (64, 32)


def test_another_s_library_is_kept(here):
    library = library_of(here / "base.compiled.onnx")
    library.write_bytes(b"mine")
    with pytest.raises(OutputError, match="--overwrite"):
        darkparse.convert(write_model(here), compile=True)
    assert library.read_bytes() == b"mine" and not list(here.glob("*.onnx"))
    darkparse.convert("base.cfg", compile=True, overwrite=True)
    darkparse.convert("base.cfg", compile=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "native"}, "--target would do nothing without --compile"),
        ({"threads": 2}, "--threads would do nothing without --compile"),
        ({"precision": "int16"}, "int16 exists only in darkparse's kernels"),
        ({"compile": True, "precision": "fp16"}, "would gain nothing"),
        ({"compile": True, "precision": "int16", "calibrate": "images"}, "--calibrate would do nothing in int16"),
        ({"compile": True, "consumer": "frigate"}, "cannot register a library"),
        ({"compile": True, "threads": 0}, "--threads"),
        ({"compile": True, "target": "linux-arm64-avx2"}, r"no target 'linux-arm64-avx2'.*arm64 \(neon or dotprod\)"),
    ],
)
def test_options_that_cannot_work_are_refused(here, options, message):
    with pytest.raises(ModelError, match=message):
        darkparse.convert(write_model(here), **options)
    assert len(list(here.iterdir())) == 2


def test_without_zig_the_extra_is_named(here, monkeypatch):
    monkeypatch.setattr(linking, "find_spec", lambda _: None)
    with pytest.raises(ModelError, match=r"darkparse\[compile\]"):
        darkparse.convert(write_model(here), compile=True)


def test_default_levels():
    names = "linux-x86_64", "linux-arm64", "windows-arm64", "macOS-arm64"
    assert [platform_named(name).level for name in names] == ["avx2", "neon", "neon", "dotprod"]


@slow
@pytest.mark.parametrize("system", SUFFIXES)
@pytest.mark.parametrize("architecture", LEVELS)
def test_every_platform_links(here, system, architecture):
    """At the highest level, whose check of the CPU has all the others'."""
    model = darkparse.convert(
        write_model(here), compile=True, target=f"{system}-{architecture}-{[*LEVELS[architecture]][-1]}"
    )
    library = model.with_suffix(SUFFIXES[system]).read_bytes()
    magic, place, machines = {
        "linux": (b"\x7fELF", 18, (b"\x3e\x00", b"\xb7\x00")),
        "windows": (b"MZ", library.find(b"PE\0\0") + 4, (b"\x64\x86", b"\x64\xaa")),
        "macos": (b"\xcf\xfa\xed\xfe", 4, (b"\x07\x00\x00\x01", b"\x0c\x00\x00\x01")),
    }[system]
    assert library.startswith(magic) and library[place:].startswith(machines[architecture == "arm64"])
    assert b"RegisterCustomOps" in library
