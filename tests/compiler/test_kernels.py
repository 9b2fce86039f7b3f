"""Fused kernels must give what onnxruntime's own operators give, and step aside where they cannot."""

import gc
import os
import signal
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from darkparse.compiler.kernels import chain, quantized
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Window
from darkparse.compiler.kernels.winograd.int16 import Int8Winograd
from darkparse.compiler.plan import Declined
from darkparse.compiler.target import this_cpu
from darkparse.errors import DarkparseWarning, ModelError
from darkparse.graph.activations import ACTIVATIONS
from darkparse.runtime import c_api, fusing, machine_code, program
from darkparse.runtime.program import planned
from darkparse.runtime.runner import Runner
from tests.graphs import conv, ending_in, image_input, noise_for, plainly
from tools.fuzz_kernels import fused_and_plain

BLOCK_SHAPES = [4, 7, 24], [8, 24, 50], [1, 3, 5], [1, 1, 2], [1, 5, 14], [21, 26]
INTEGER_SHAPES = [5, 8, 13, 64], [1, 7, 16, 80], [1, 3, 5], [1, 2], [1, 4, 9]
LEFT_TO_ONNXRUNTIME = {"stair", "normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval"}


def leaky(x):
    return x.op("LeakyRelu", alpha=0.1)


def small_net(side=24):
    return ending_in(conv(leaky(conv(leaky(conv(image_input(3, side, side), 3, 32)), 32, 32)), 32, 7, 1))


def kernels_of(graph, images=2):
    """After checking the answers."""
    runner, x = Runner(graph, "cpu", 2, tune=True), noise_for(graph, images)
    for found, expected in zip(runner.fused.run(x, 2), plainly(graph, x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
    return [type(row.kernel).__name__ if row.kernel else row.reason for row in runner.fused.profile(x, 1, 1)]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKPARSE_CACHE", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def compilations(own_cache, monkeypatch):
    made, real = [], program.compiled
    monkeypatch.setattr(program, "compiled", lambda *job: made.append(job) or real(*job))
    return made


@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - LEFT_TO_ONNXRUNTIME))
@pytest.mark.parametrize("filters", [1, 16])  # AVX-512 has its own exponential
def test_an_activation_is_part_of_its_convolution_and_precise_near_and_far_from_zero(name, filters):
    graph = ending_in(ACTIVATIONS[name](image_input(1, 1, 400).op("Conv", np.ones((filters, 1, 1, 1), np.float32))))
    x = (np.logspace(-6, 3, 200) * [[1], [-1]]).astype(np.float32).reshape(1, 1, 1, -1)
    assert len(planned(graph, this_cpu(1)).schedule.stages) == 1
    np.testing.assert_allclose(Runner(graph, "cpu", 1, tune=True).run(x), plainly(graph, x), rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("name", sorted(LEFT_TO_ONNXRUNTIME))
def test_other_activations_stay_with_onnxruntime(name):
    kernels = kernels_of(ending_in(conv(ACTIVATIONS[name](conv(image_input(3, 4, 4), 3, 5)), 5, 5, 1)))
    assert any(reason.startswith("there is no kernel for") for reason in kernels)


def test_a_residual_block_with_pooling_is_one_operator_a_convolution():
    x = leaky(conv(image_input(3, 48, 48), 3, 32)).op("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    x = leaky(conv(leaky(conv(x, 32, 32, 1)), 32, 32) + x)
    joined = x.op("Concat", x[:, 16:], axis=1)
    assert kernels_of(ending_in(conv(joined, 48, 9, 1))) == ["Stem", "Direct", "Winograd", "Direct"]


def test_a_declined_node_says_why():
    x = conv(conv(image_input(), 3, 18), 18, 18, group=3)
    assert any("groups of 6 filters" in reason for reason in kernels_of(ending_in(x)))


def test_a_file_cannot_call_the_custom_operator():
    x = conv(image_input(), 3, 4)
    graph = ending_in(*x.graph.multi_op("Kernels", 1, x, domain="darkparse", record=4096))
    with pytest.raises(Declined, match="another domain"):
        planned(graph, this_cpu(1))


def test_a_tensor_that_is_smaller_than_planned_is_an_error():
    graph = ending_in(conv(image_input(8)[:2].op("Floor"), 8, 8))
    with pytest.raises(ModelError, match="onnxruntime cannot run"):
        Runner(graph, "cpu", 1, tune=True).fused.run(noise_for(graph, 5), 1)


def test_the_bits_do_not_depend_on_batch_or_on_the_threads_that_run():
    runner, x = Runner(graph := small_net(), "cpu", 2, tune=True), noise_for(graph, 3)
    alone = np.concatenate([runner.fused.run(one[None], 1)[0] for one in x])
    for threads in (1, 2, 5):
        np.testing.assert_array_equal(runner.fused.run(x, threads)[0], alone)


def test_threads_share_a_runner():
    runner, x = Runner(graph := small_net(), "cpu", 2, tune=True), noise_for(graph, 8)
    expected = runner.run(x)[0]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: runner.run(x[n % 8 : n % 8 + 1], 1 + n % 2)[0][0], range(64)))
    np.testing.assert_array_equal(found, np.tile(expected, (8, 1, 1, 1)))


def test_the_callers_arithmetic_keeps_its_denormals():
    Runner(graph := small_net(), "cpu", 1, tune=True).run(noise_for(graph))
    assert np.float32(1e-38) / np.float32(4) > 0


@pytest.mark.skipif(sys.platform == "win32", reason="the signal is sent in POSIX's way")
def test_ctrl_c_leaves_the_runner_working(request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts out ignoring it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    runner, x = Runner(graph := small_net(), "cpu", 2, tune=True), noise_for(graph)
    expected = runner.run(x)
    for delay in np.linspace(0.001, 0.005, 10):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            for _ in range(20_000):
                runner.run(x)
        np.testing.assert_array_equal(runner.run(x), expected)


def test_consuming_frees_the_plain_weights():
    graph = small_net()
    weights = [weakref.ref(array) for array in graph.constants.values()]
    runner = Runner(graph, "cpu", 1, tune=True, consume=True)
    gc.collect()
    assert runner.fused and not any(array() is not None for array in weights)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_running_and_dropping_leaves_memory_and_threads_level():
    def usage(times):
        for _ in range(times):
            Runner(graph, "cpu", 2, tune=True).run(noise_for(graph))
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096, len(list(Path("/proc/self/task").iterdir()))

    graph = small_net(64)
    (before, threads_before), (after, threads_after) = usage(20), usage(200)
    assert after - before < 8e6 and threads_after <= threads_before


def test_without_tuning_nothing_is_compiled(compilations):
    assert Runner(small_net(), "cpu", 1, tune=False).fused is None and not compilations


def test_a_short_job_uses_kernels_only_if_they_are_ready(compilations):
    graph = small_net(256)
    assert Runner(graph, "cpu", 1, tune=True, images=20).fused is None and not compilations
    assert Runner(graph, "cpu", 1, tune=True, images=100_000).fused
    assert Runner(graph, "cpu", 1, tune=True, images=20).fused
    assert Runner(graph, "cpu", 1, tune=True, images=20, flops=1e8).fused is None
    assert Runner(graph, "cpu", 1, tune=True, images=1).fused is None and len(compilations) == 1


def fail(*_):
    raise RuntimeError("LLVM ERROR")


@pytest.mark.parametrize("missing", ["llvmlite", "library", "compiler"])
def test_without_a_library_the_plain_graph_runs_and_says_so_once(missing, own_cache, monkeypatch):
    fusing._say_once.cache_clear()
    if missing == "llvmlite":
        monkeypatch.setitem(sys.modules, "llvmlite", None)
    elif missing == "library":
        monkeypatch.setattr(c_api, "find_spec", lambda _: None)
        monkeypatch.setattr(c_api, "api", c_api.Api)
    else:
        monkeypatch.setattr(program, "compiled", fail)
    x = noise_for(graph := small_net())
    with pytest.warns(DarkparseWarning, match="plain graph") as said:
        found = [Runner(graph, "cpu", 1, tune=True).run(x) for _ in range(2)]
    assert len(said) == 1
    np.testing.assert_allclose(found[1], plainly(graph, x), atol=1e-5)


@pytest.mark.parametrize(
    "damage", [lambda code: code[:-1], lambda code: code[:99] + b"\xcc" + code[100:], lambda _: b""]
)
def test_damaged_code_is_made_again(damage, own_cache, compilations):
    for _ in range(2):
        kernels_of(small_net(4))
    (entry,) = own_cache.iterdir()
    entry.write_bytes(damage(whole := entry.read_bytes()))
    kernels_of(small_net(4))
    assert len(compilations) == 2 and entry.read_bytes() == whole


def test_code_under_another_key_is_not_used(own_cache):
    machine_code.cached_code("first", lambda: b"1")
    (own_cache / "first.code").rename(own_cache / "second.code")
    assert machine_code.cached_code("second", lambda: b"2") == b"2"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
@pytest.mark.parametrize("loose", [".", "key.code"])
def test_code_that_others_could_have_written_is_not_used(own_cache, loose):
    machine_code.cached_code("key", lambda: b"theirs")
    assert own_cache.stat().st_mode & 0o777 == 0o700 and machine_code.read("key") == b"theirs"
    (own_cache / loose).chmod(0o777)
    assert machine_code.cached_code("key", lambda: b"ours") == b"ours"


def test_a_cache_that_cannot_be_made_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DARKPARSE_CACHE", str(tmp_path / "file/cache"))
    assert "Stem" in kernels_of(small_net(4))


def test_writers_at_once_leave_a_whole_entry_and_a_bounded_folder(own_cache, monkeypatch):
    monkeypatch.setattr(machine_code, "LIMIT_BYTES", 50_000)
    with ThreadPoolExecutor(4) as pool:
        found = list(
            pool.map(lambda n: machine_code.cached_code(f"{n // 4}", lambda: bytes([n // 4]) * 9000), range(80))
        )
    assert found == [bytes([n // 4]) * 9000 for n in range(80)]
    machine_code.cached_code("last", lambda: b"code")
    assert sum(path.stat().st_size for path in own_cache.iterdir()) <= 50_000 and machine_code.read("last") == b"code"


def rounded(x, step):
    step, zero = np.array(step, np.float32), np.array(0, np.int8)
    return x.op("QuantizeLinear", step, zero).op("DequantizeLinear", step, zero)


@pytest.mark.skipif(not this_cpu(1).int8_gain, reason="this CPU has no instruction for it")
@pytest.mark.parametrize("seed", range(12))
def test_integer_kernels_compute_what_an_int8_graph_says(seed, monkeypatch):
    random = np.random.default_rng(seed)
    channels, filters, size, stride, side = (int(random.choice(sizes)) for sizes in INTEGER_SHAPES)
    x = image_input(channels, side, side + 2)
    x = x.op("Conv", np.eye(channels, dtype=np.float32)[..., None, None])
    x = rounded(x.op("Concat", x, axis=1) if seed % 2 else x, 1 / 64)  # a power of two divides without rounding
    weights = random.integers(-63, 64, (filters, channels * (1 + seed % 2), size, size), np.int8)
    steps, bias = random.uniform(0.001, 0.01, (2, filters)).astype(np.float32)
    kernel = x.graph.op("DequantizeLinear", weights, steps, np.zeros(filters, np.int8), axis=0)
    graph = ending_in(leaky(x.op("Conv", kernel, bias, strides=[stride] * 2, pads=[size // 2] * 4)))
    found, expected, plan = fused_and_plain(graph, seed, min(this_cpu(1).lanes, 16 >> seed % 2 if seed < 6 else 16))
    assert isinstance(plan.kernels[-1], quantized.Int8Direct | Int8Winograd)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.skipif(not this_cpu(1).has("avx512vnni"), reason="the other test covers this CPU's own way")
def test_integer_kernels_without_vnni(monkeypatch):
    monkeypatch.setattr("tools.fuzz_kernels.this_cpu", lambda n: replace(this_cpu(n), features="+avx2,+fma"))
    for seed in (1, 3, 5):
        test_integer_kernels_compute_what_an_int8_graph_says(seed, monkeypatch)


@pytest.mark.parametrize("seed", range(12))
def test_an_inverted_residual_block_is_one_operator(seed, monkeypatch):
    random = np.random.default_rng(seed)
    narrow, wide, size, stride, height, width = (int(random.choice(sizes)) for sizes in BLOCK_SHAPES)
    monkeypatch.setattr(chain, "_WAITING_CYCLES", 10**9)
    monkeypatch.setattr(chain, "_BAND_FLOATS", int(random.choice([500, 5000, 10**6])))
    x = conv(image_input(3, height, width), 3, narrow)
    y = conv(
        leaky(conv(leaky(conv(x, narrow, wide, 1)), wide, wide, size, wide, strides=[stride] * 2)), wide, narrow, 1
    )
    found, expected, plan = fused_and_plain(ending_in(y + x if stride == 1 else y), seed, (4, 8, 16)[seed % 3])
    names = [str(kernel).replace("narrow", "direct") for kernel in plan.kernels]
    assert names == ["stem", "direct + depthwise + direct"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("filters", "kind"), [(3, "narrow"), (8, "narrow"), (80, "direct"), (112, "direct")])
def test_few_filters_and_odd_counts_of_vectors(filters, kind, seed):
    y = conv(conv(image_input(3, 7, 9), 3, 24), 24, filters, (1, 5)[seed % 2])
    found, expected, plan = fused_and_plain(ending_in(leaky(y)), seed, 16)
    assert str(plan.kernels[-1]) == kind
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_images_share_a_batch_only_where_deep_layers_take_the_time():
    deep = Runner(graph := ending_in(conv(conv(image_input(3, 13, 13), 3, 256), 256, 256)), "cpu", 2, tune=True)
    assert deep.batch_size > 1 == Runner(small_net(96), "cpu", 2, tune=True).batch_size
    np.testing.assert_allclose(deep.run(x := noise_for(graph, 9)), plainly(graph, x), atol=2e-4)


@pytest.mark.parametrize("precision", ["fp32", "int16"])
@pytest.mark.parametrize("seed", range(9))
def test_squeeze_and_excite_makes_no_pass_of_its_own_over_the_feature_map(seed, precision):
    random = np.random.default_rng(seed)
    narrow, wide, size, stride, height, width = (int(random.choice(sizes)) for sizes in BLOCK_SHAPES)
    x = conv(image_input(3, height, width), 3, narrow)
    y = leaky(conv(leaky(conv(x, narrow, wide, 1)), wide, wide, size, wide, strides=[stride] * 2))
    gate = conv(leaky(conv(y.op("GlobalAveragePool"), wide, 4, 1)), 4, wide, 1).op("Sigmoid")
    y = conv(y * gate, wide, narrow, 1)
    found, expected, plan = fused_and_plain(
        ending_in(y + x if stride == 1 else y), seed, (4, 8, 16)[seed % 3], precision
    )
    assert plan.kernels[-1].gate and [one.source.width for one in plan.kernels if str(one) == "mean"] == [1]
    np.testing.assert_allclose(found, expected, atol=1e-4 if precision == "fp32" else 2e-3)


def test_preparing_a_large_input_takes_memory_in_proportion_to_its_tensors():
    graph = ending_in(conv(conv(image_input(3, 1024, 1024), 3, 20), 20, 4))
    calls = planned(graph, this_cpu(2)).schedule.calls
    direct = Direct(this_cpu(2), calls[-1].kernel.sources, *[Window(1024, 1024, 3, before=1)] * 2, 4, Epilogue())
    tracemalloc.start()
    direct.constants(*calls[-1].parameters)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1024 * 1024 * 4 * (3 + 20 + 4)
