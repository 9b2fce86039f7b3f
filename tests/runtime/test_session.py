import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from darkparse.errors import ModelError
from darkparse.graph.builder import Graph
from darkparse.runtime import c_api
from darkparse.runtime.runner import Runner
from darkparse.runtime.session import Session

WEIGHTS = np.random.default_rng(0).normal(size=(24, 20)).astype(np.float32)


def mixing(batch=1, weights=WEIGHTS):
    graph = Graph()
    y = graph.input("x", (batch, 20, 3, 5)).op("Conv", weights[..., None, None])
    graph.output(y, "y", (batch, 24, 3, 5))
    graph.output(-y, "z", (batch, 24, 3, 5))
    return graph


def check(run, count):
    x = np.random.default_rng(count).normal(size=(count, 20, 3, 5)).astype(np.float32)
    expected = np.einsum("oc,bchw->bohw", WEIGHTS, x)
    np.testing.assert_allclose(run(x), [expected, -expected], atol=1e-5)


@pytest.mark.parametrize("threads", [None, 1])
def test_batches_keep_their_order_from_many_threads(threads):
    shared = Runner(mixing(), "cpu", 2, tune=True)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda count: check(lambda x: shared.run(x, threads), count), range(1, 8)))


def test_weights_need_not_be_contiguous():
    session = Session(mixing(weights=np.asfortranarray(WEIGHTS)), "cpu", 1)
    check(lambda x: session.run({"x": x}), 1)


def test_tensorrt_gets_its_engine_back_only_for_the_same_weights(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    found = []

    class Recorder:
        def __init__(self, model, options, providers, **_):
            self.get_providers = lambda: [name for name, _ in providers]
            engine = Path(providers[0][1]["trt_engine_cache_path"], "a.engine")
            found.append(engine.exists())
            engine.touch()
            assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"

    monkeypatch.setattr(onnxruntime, "InferenceSession", Recorder)
    for weights in (WEIGHTS, WEIGHTS, WEIGHTS * 2):
        Session(mixing(weights=weights), "tensorrt", 1)
    assert found == [False, True, False]
    assert "NVIDIA_TF32_OVERRIDE" not in os.environ


def test_the_runtime_s_errors_are_one_line():
    graph = Graph()
    graph.output(graph.input("x", (1,)).op("Unheard"), "y")
    with pytest.raises(ModelError, match=r"^onnxruntime cannot load this model: [^\n]*Unheard[^\n]*$"):
        Session(graph, "cpu", 1)
    with pytest.raises(ModelError, match=r"^onnxruntime cannot run this model: [^\n]*$"):
        Session(mixing(), "cpu", 1).run({"x": np.zeros((1, 2, 3, 4), np.float32)})


def test_coreml_is_given_the_format_that_keeps_fp32(monkeypatch):
    """In Apple's "Typed Execution", only an ML program keeps the precision of its tensors."""

    def start(model, options, providers, **_):
        raise RuntimeError(providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", start)
    with pytest.raises(ModelError, match=r"'CoreMLExecutionProvider', {'ModelFormat': 'MLProgram'}"):
        Session(mixing(), "coreml", 1)


def test_sessions_with_our_operator_open_one_at_a_time(monkeypatch):
    """onnxruntime looks for a domain and then adds it, without a lock. A session that loses that race fails."""
    session, make, spans = Runner(mixing(), "cpu", 1, tune=True).fused, c_api.Api.make, []

    def slowly(self, name, *arguments):
        if name == "CreateSessionFromArray":
            start = time.perf_counter()
            time.sleep(0.05)
            spans.append((start, time.perf_counter()))
        return make(self, name, *arguments)

    monkeypatch.setattr(c_api.Api, "make", slowly)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda threads: session.run(np.ones((1, 20, 3, 5), np.float32), threads), (1, 2)))
    (_, end), (start, _) = sorted(spans)
    assert end <= start
