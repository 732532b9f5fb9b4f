"""The TensorRT runner against the simulation, and real engine builds with TensorRT for RTX."""

import inspect
import sys

import onnx
import pytest
from onnx import TensorProto, helper

from ncedge import Inspector, NcedgeError
from ncedge.export.operators import check_operators
from ncedge.runtime.backends import engines, tensorrt
from ncedge.runtime.building import build_for_target
from ncedge.runtime.bundle import Bundle
from tests.simulation import gpu as simulated_gpu
from tests.simulation import tensorrt as simulated_tensorrt


def test_a_frame_is_one_launch_and_no_allocation(simulation, own_bundle, good_image):
    with Inspector(own_bundle, "tensorrt") as inspector:
        assert inspector.precision == "fp16"
        simulation.gpu.calls.clear()
        assert inspector.inspect(good_image).verdict == "pass"
        assert simulation.gpu.calls == ["launch", "synchronize"]


def test_without_cuda_graphs_it_is_one_upload_and_one_download(simulation, own_bundle, good_image, said):
    simulation.gpu.can_capture = False
    with Inspector(own_bundle, "tensorrt") as inspector:
        simulation.gpu.calls.clear()
        assert inspector.inspect(good_image).verdict == "pass"
        assert simulation.gpu.calls[1:] == ["memcpy_htod_async", "execute", "memcpy_dtoh_async", "synchronize"]
        simulation.faults["refuse"] = True
        assert "could not run the engine" in inspector.inspect(good_image).reason
    assert any("without a CUDA graph" in message for message in said)


def test_closing_frees_everything_inside_the_context(simulation, own_bundle):
    Inspector(own_bundle, "tensorrt").close()
    assert not simulation.gpu.memory and not simulation.gpu.graphs
    assert simulation.gpu.calls.index("engine freed") < simulation.gpu.calls.index("free")


def test_an_engine_that_writes_nothing_does_not_repeat_a_pass(simulation, own_bundle, good_image, bad_image):
    with Inspector(own_bundle, "tensorrt") as inspector:
        assert inspector.inspect(good_image).verdict == "pass"
        simulation.faults["tamper"] = lambda _, outputs: outputs.clear()
        assert inspector.inspect(bad_image).verdict == "error"


def test_a_wrong_fp16_engine_gives_way_to_fp32(simulation, own_bundle, said):
    simulation.faults["tamper"] = lambda graph, out: out.update(
        score=out["score"] * (1 - 0.2 * ("graph-fp16" in graph))
    )
    with Inspector(own_bundle, "tensorrt") as inspector:
        assert inspector.precision == "fp32"
    assert "tensorrt (fp16): it disagrees" in said[-1]
    assert not simulation.gpu.memory


def test_engines_are_cached_and_rebuilt_when_damaged_or_foreign(simulation, own_bundle, said):
    def builds():
        Inspector(own_bundle, "tensorrt").close()
        return len(simulation.builds)

    assert (builds(), builds()) == (1, 1)
    (engine,) = own_bundle.glob("engines/*.engine")
    engine.write_bytes(engine.read_bytes()[:-5])
    assert builds() == 2
    assert f"{engine} is truncated or altered, and is not used" in said
    simulation.gpu.name = "Simulated-GPU"  # the same file name, but another device
    assert builds() == 3
    simulation.modules["tensorrt"].__version__ = "11.0.0"
    assert (builds(), builds()) == (4, 4)


def test_a_bundle_that_cannot_be_written_keeps_engines_in_the_users_cache(simulation, own_bundle, tmp_path):
    (own_bundle / "engines").touch()  # root ignores permissions, but not a file in a folder's place
    for _ in range(2):
        Inspector(own_bundle, "tensorrt").close()
    assert len(simulation.builds) == len(list(tmp_path.glob("user-cache/engines/*.engine"))) == 1


def test_gpus_that_differ_only_in_their_multiprocessors_get_their_own_engines(simulation, own_bundle):
    for simulation.gpu.multiprocessors in (8, 16, 8):
        Inspector(own_bundle, "tensorrt").close()
    assert len(simulation.builds) == len(list(own_bundle.glob("engines/*.engine"))) == 2


@pytest.fixture
def rtx(simulation, monkeypatch):
    """The simulation as TensorRT for RTX, with no standard TensorRT."""
    module = simulation.modules["tensorrt"]
    module.__name__, module.__version__ = "tensorrt_rtx", "1.7"
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", module)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    return module


def test_rtx_compiles_its_kernels_once_for_a_driver(simulation, rtx, own_bundle):
    def compilations():
        Inspector(own_bundle, "tensorrt").close()
        return simulation.gpu.calls.count("compile kernels")

    assert (compilations(), compilations()) == (1, 1)
    simulation.gpu.driver = b"590"
    assert (compilations(), compilations()) == (2, 2)
    next(own_bundle.glob("engines/*.kernels")).write_bytes(b"")
    assert (compilations(), compilations(), len(simulation.builds)) == (3, 3, 1)
    engines.remove_engines(own_bundle)
    assert not list(own_bundle.glob("engines/*"))


def test_an_rtx_engine_for_other_gpus_is_refused_by_its_header(simulation, rtx, own_bundle, said):
    build_for_target(Bundle.open(own_bundle), "rtx")
    simulation.faults["validity"] = rtx.EngineValidity.INVALID, 2
    Inspector(own_bundle, "tensorrt").close()
    assert (len(simulation.builds), simulation.gpu.calls.count("deserialize")) == (2, 1)
    assert any(message.endswith("is not used: TensorRT for RTX reports UNSUPPORTED_CC") for message in said)


def test_real_tensorrt_for_rtx_judges_an_engines_header():
    trt = pytest.importorskip("tensorrt_rtx")
    runtime = trt.Runtime(tensorrt._logger(trt.ILogger))
    assert engines.rtx_objection(trt, runtime, b"no engine" * 20) == "TensorRT for RTX reports MALFORMED_ENGINE"


@pytest.mark.parametrize(
    "source",
    [
        "raise ImportError('libnvinfer.so.10 is missing')",
        "__version__ = '8.6.1'",
        "__version__, ILogger, Runtime = '11.0', object, None",
    ],
)
def test_a_broken_tensorrt_does_not_hide_the_one_for_rtx(rtx, own_bundle, tmp_path, monkeypatch, said, source):
    (tmp_path / "tensorrt.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt")
    Inspector(own_bundle, "tensorrt").close()
    assert said[0].startswith("Using tensorrt_rtx, because tensorrt does not work")


def test_an_rtx_engine_built_ahead_of_time_is_used_with_its_final_kernels(simulation, rtx, own_bundle):
    build_for_target(Bundle.open(own_bundle), "rtx")
    Inspector(own_bundle, "tensorrt").close()
    assert len(simulation.builds) == 1
    assert simulation.gpu.settings.dynamic_shapes_kernel_specialization_strategy == 1


def test_old_tensorrt_and_a_missing_driver_are_named(simulation, own_bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    simulation.modules["tensorrt"].__version__ = "8.6.1"
    with pytest.raises(NcedgeError, match=r"10\.3 or later"):
        Inspector(own_bundle, "tensorrt")
    simulation.modules["pycuda.driver"].init = b"\xff".decode
    with pytest.raises(NcedgeError, match="no working NVIDIA driver"):
        Inspector(own_bundle, "tensorrt")


def test_a_full_gpu_is_named_and_builds_nothing_anew(simulation, own_bundle):
    simulation.faults["full"] = True
    with pytest.raises(NcedgeError, match="out of memory"):
        Inspector(own_bundle, "tensorrt", precision="fp32")
    assert len(simulation.builds) == 1


def test_real_tensorrt_speaks_through_the_log_and_not_on_stdout(said, capfd):
    trt = pytest.importorskip("tensorrt_rtx")
    logger = tensorrt._logger(trt.ILogger)
    builder = trt.Builder(logger)
    assert not trt.OnnxParser(builder.create_network(0), logger).parse(b"not a graph")
    assert said and all(message.startswith("TensorRT: ") for message in said)
    assert not capfd.readouterr().out


def public(thing):
    return [name for name in vars(thing) if not name.startswith("_")]


def test_every_simulated_tensorrt_name_is_real():
    """The runner can use only names that the simulation has."""
    real, simulated = (pytest.importorskip("tensorrt_rtx"), simulated_tensorrt.tensorrt(simulated_gpu.Gpu(), {}))
    for name in public(simulated):
        members = public(getattr(simulated, name)) if inspect.isclass(getattr(simulated, name)) else []
        assert hasattr(real, name)
        assert [member for member in members if not hasattr(getattr(real, name), member)] == []


def test_every_simulated_cuda_graph_name_is_real():
    real = pytest.importorskip("cuda.bindings.driver")
    assert [name for name in public(simulated_gpu.cuda_bindings(simulated_gpu.Gpu())) if not hasattr(real, name)] == []
    assert real.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


@pytest.mark.slow
def test_a_real_engine_builds_for_every_rtx_gpu(own_bundle):
    trt = pytest.importorskip("tensorrt_rtx")
    path, plan = engines.EngineCache(Bundle.open(own_bundle).families[0], "fp16", trt).build(engines.ANY_RTX)
    assert path.read_bytes() == plan and len(plan) > 10_000


def test_a_failed_build_names_its_cause(own_bundle):
    trt, opened = pytest.importorskip("tensorrt_rtx"), Bundle.open(own_bundle).families[0]
    opened.graph("fp32").write_bytes(b"not a graph")
    with pytest.raises(NcedgeError, match=r"engine build failed.*cannot parse"):
        engines.EngineCache(opened, "fp32", trt).build(engines.ANY_RTX)
    assert not list(own_bundle.glob("engines/*"))


def test_the_timing_cache_calls_of_standard_tensorrt_exist():
    trt = pytest.importorskip("tensorrt_rtx")
    assert all(hasattr(trt.IBuilderConfig, f"{verb}_timing_cache") for verb in ("create", "set", "get"))
    assert hasattr(trt.ITimingCache, "serialize")


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        (helper.make_node("NonZero", ["x"], ["y"]), "NonZero"),
        (helper.make_node("Transpose", ["image"], ["y"]), "Transpose on uint8"),
        (helper.make_node("Resize", ["x"], ["y"], antialias=1), "antialiasing"),
    ],
)
def test_operators_that_a_jetson_lacks_are_refused(node, problem):
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, [1])
    graph = helper.make_model(helper.make_graph([node], "g", [image], []), opset_imports=[helper.make_opsetid("", 18)])
    with pytest.raises(NcedgeError, match=problem):
        check_operators(graph)


def test_the_fp16_graph_keeps_sensitive_arithmetic_in_fp32(bundle):
    graph = onnx.shape_inference.infer_shapes(onnx.load(Bundle.open(bundle).families[0].graph("fp16"))).graph
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    halves = {node.op_type for node in graph.node if types.get(node.output[0]) == TensorProto.FLOAT16}
    assert {"MatMul", "Conv"} <= halves
    assert not halves & {"LayerNormalization", "Pow", "Sqrt", "ReduceSum", "TopK"}
