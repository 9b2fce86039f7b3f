"""What makes a schedule's code a library of custom operators: `RegisterCustomOps`, and the operator `Frame`.

`Frame` does for each run what `program.Memory` does in this process. Its output is the run's whole memory, so that
onnxruntime owns and reuses that, and concurrent runs share nothing.

This code uses only the baseline instructions, since it is what finds out whether the CPU has the others.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from darkparse.compiler.ir import Flag, Function, Int, Module, Number, Pointer
from darkparse.compiler.schedule import FIRST_EXTERNAL_SLOT, Schedule, Tables
from darkparse.compiler.target import LEVELS, LINE
from darkparse.export.compiled.platforms import Platform
from darkparse.runtime import c_api, operator
from darkparse.runtime.operator import Frame, FrameLayout, call_api

FRAME_OPERATOR = "Frame"
CODE, WEIGHTS = "darkparse_code", "darkparse_weights"  # symbols that the linker supplies

_FAIL, _INVALID_ARGUMENT = 1, 2  # of OrtErrorCode
_MOST_THREADS = 256
_MOST_ASSUMED_THREADS = 4  # before any count. Work cut for threads that are not there costs a little
_WAITING_STEPS = 200_000  # about a millisecond, in which a sleeping thread wakes

_Loaded = IntEnum("_Loaded", "API DOMAIN", start=0)
"""What the library keeps while it is loaded."""
_State = IntEnum("_State", "API ALLOCATOR RUNS THREADS", start=0)
"""What `Frame` keeps for a session."""
_Count = IntEnum("_Count", "THREADS IS_OVER", start=0)


class _Cpuid(NamedTuple):
    """Bits of an answer of x86's CPUID. `saved` are those of XCR0, by which the system promises to keep registers."""

    name: str
    leaf: int
    register: int  # EAX, EBX, ECX or EDX
    bits: int
    saved: int = 0


_OSXSAVE = _Cpuid("XSAVE", 1, 2, 1 << 27)
_X86_FEATURES = {
    "FMA3": _Cpuid("FMA", 1, 2, 1 << 12, 0x06),
    "AVX2": _Cpuid("AVX2", 7, 1, 1 << 5, 0x06),
    "AVX512_SKX": _Cpuid("AVX-512", 7, 1, 1 << 16 | 1 << 17 | 1 << 30 | 1 << 31, 0xE6),  # F, DQ, BW and VL
    "AVX512VNNI": _Cpuid("AVX-512 VNNI", 7, 2, 1 << 11, 0xE6),
}
_AT_HWCAP, _HWCAP_ASIMDDP, _PF_ARM_V82_DP = 16, 1 << 20, 43


class Weights(NamedTuple):
    """The arrays of the external buffers as one block, each on a cache line, and the offset of each slot."""

    chunks: list[memoryview]
    offsets: list[int]
    bytes: int

    @staticmethod
    def of(tables: Tables) -> "Weights":
        chunks, offsets, end = list[memoryview](), [], 0
        for buffer in tables.externals:
            offsets.append(end)
            if buffer.array is not None:
                padding = bytes(-buffer.array.nbytes % (4 * LINE))
                chunks += buffer.array.ravel().view(np.uint8).data, memoryview(padding)
                end += buffer.array.nbytes + len(padding)
        return Weights(chunks, offsets, end)


class Contents(NamedTuple):
    """What goes into a library beside the schedule's code, which suits `threads` and inputs of shape `image`."""

    platform: Platform
    threads: int
    domain: str
    schedule: Schedule
    tables: Tables
    program: operator.Words
    weights: Weights
    image: Sequence[int]


def glue_text(contents: Contents, entries: Sequence[int]) -> str:
    """A module for LLVM, which Zig compiles for the baseline CPU. `entries` locate the schedule's callbacks."""
    module = Module(contents.platform.target(contents.threads))
    module.declarations |= {f"@{name} = external hidden global i8" for name in (CODE, WEIGHTS)}
    in_code = {
        place: f"getelementptr (i8, ptr @{CODE}, i64 {at})" for place, at in operator.relocations(entries).items()
    }
    _define_words(module, "kernels", contents.program.tolist(), in_code)
    _define_words(module, "offsets", contents.weights.offsets, {})

    compute = module.define("compute", lambda code: _make_frame(code, contents))
    create = module.define("create", lambda code: _create(code, min(contents.threads, _MOST_ASSUMED_THREADS)))
    callbacks = operator.define_callbacks(module, create, compute, module.define("destroy", _destroy))
    functions = {place: f"@{callbacks[number]}" for place, number in operator.callback_places().items()}
    _define_words(module, "frame", operator.header_words(FRAME_OPERATOR), functions)

    _define_words(module, "loaded", [0] * len(_Loaded), {})
    register = module.define("register", lambda code: _register(code, contents))
    if contents.platform.system == "windows":
        export = f"@RegisterCustomOps = dllexport alias i64 (), ptr @{register}"
        on_unload = f"@DllMainCRTStartup = alias i64 (), ptr @{module.define('main', _dll_main)}"
    else:
        export, row = f"@RegisterCustomOps = alias i64 (), ptr @{register}", "{i32, ptr, ptr}"
        destructor = f"{row} {{i32 65535, ptr @{module.define('unload', _unload)}, ptr null}}"
        on_unload = f"@llvm.global_dtors = appending global [1 x {row}] [{destructor}]"
    module.declarations |= {export, on_unload}
    return str(module)


def _register(code: Function, contents: Contents) -> int:
    options, base = code.pointer_argument(), code.pointer_argument()
    result, loaded = code.local(2), code.address_of("loaded")
    loaded.set_word(_Loaded.API, code.call(base.pointer(), 1))  # GetApi. Version 1 has all that is called here
    api, too_old = loaded.pointer(_Loaded.API), f"This library needs onnxruntime 1.{c_api.VERSION} or later."
    _require(api, ~code.call(base.pointer(), c_api.VERSION).equals(0), _FAIL, too_old)
    _check_cpu(code, api, contents.platform)

    call_api(code, api, "CreateCustomOpDomain", _text(code, contents.domain), result)
    for name in ("frame", "kernels"):
        call_api(code, api, "CustomOpDomain_Add", result.pointer(), code.address_of(name))
    # The first domain serves all options, and lasts as long as the library is loaded.
    code.assign(f"cmpxchg {loaded.plus_words(_Loaded.DOMAIN)}, i64 0, {result.word()} seq_cst seq_cst")
    with code.when(~loaded.word(_Loaded.DOMAIN).equals(result.word())):
        _release(api, "CustomOpDomain", result.pointer())
    call_api(code, api, "AddCustomOpDomain", options, loaded.pointer(_Loaded.DOMAIN))
    # With a memory pattern, the second run would move the frame to a new block and the arena would keep both.
    call_api(code, api, "DisableMemPattern", options)
    return 0


def _unload(code: Function) -> None:
    loaded = code.address_of("loaded")
    with code.when(~loaded.word(_Loaded.DOMAIN).equals(0)):
        _release(loaded.pointer(_Loaded.API), "CustomOpDomain", loaded.pointer(_Loaded.DOMAIN))
        loaded.set_word(_Loaded.DOMAIN, 0)


def _dll_main(code: Function) -> int:
    _, reason, is_exiting = (code.int_argument() for _ in range(3))
    with code.when(((reason * 2**32) | is_exiting).equals(0)):  # DLL_PROCESS_DETACH, as a 32-bit number, by FreeLibrary
        _unload(code)
    return 1


def _check_cpu(code: Function, api: Pointer, platform: Platform) -> None:
    """Level by level, so that the error can name the best one that this CPU has."""
    levels = LEVELS[platform.architecture]
    for lower, level in pairwise(list(levels)[: list(levels).index(platform.level) + 1]):
        for feature in levels[level].needs:
            name = "the dot product instructions" if feature == "ASIMDDP" else _X86_FEATURES[feature].name
            message = (
                f"This library was compiled for {platform}, but this CPU lacks {name}. "
                f"Run darkparse convert --compile again with --target {platform._replace(level=lower)}."
            )
            for is_there in _signs_of(code, feature, platform.system):
                _require(api, is_there, _FAIL, message)


def _signs_of(code: Function, feature: str, system: str) -> Iterator[Flag]:
    """Flags that are all set where the CPU has a feature. Each may be asked for only once those before it hold."""
    if place := _X86_FEATURES.get(feature):
        yield ~(_cpuid(code, 0, 0) < place.leaf)  # past its last leaf, a CPU answers with another's bits
        for one in (place, _OSXSAVE):
            yield _has_bits(_cpuid(code, one.leaf, one.register), one.bits)
        saved = code.assign('call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)')
        yield _has_bits(_widened(code, saved), place.saved)
    elif system == "linux":
        code.module.declarations.add("declare i64 @getauxval(i64)")
        yield _has_bits(code.call("getauxval", _AT_HWCAP), _HWCAP_ASIMDDP)
    elif system == "windows":  # and every Mac has dot products
        code.module.declarations.add("declare dllimport i64 @IsProcessorFeaturePresent(i64)")
        yield _has_bits(code.call("IsProcessorFeaturePresent", _PF_ARM_V82_DP), 1)


def _cpuid(code: Function, leaf: int, register: int) -> Int:
    four = "{i32, i32, i32, i32}"
    answer = code.assign(
        f'call {four} asm sideeffect "cpuid", "={{ax}},={{bx}},={{cx}},={{dx}},0,2"(i32 {leaf}, i32 0)'
    )
    return _widened(code, code.assign(f"extractvalue {four} {answer}, {register}"))


def _create(code: Function, threads: int) -> int:
    _, api, _, result = (code.pointer_argument() for _ in range(4))
    allocator = code.local(2)
    call_api(code, api, "GetAllocatorWithDefaultOptions", allocator)
    call_api(code, api, "AllocatorAlloc", allocator.pointer(), 8 * len(_State), result)
    first: list[Number | Pointer] = [api, allocator.pointer(), 0, threads]
    for place, value in zip(_State, first, strict=True):
        result.pointer().set_word(place, value)
    return 0


def _destroy(code: Function) -> int:
    state = code.pointer_argument()
    call_api(code, state.pointer(_State.API), "AllocatorFree", state.pointer(_State.ALLOCATOR), state)
    return 0


def _make_frame(code: Function, contents: Contents) -> int:
    state, context = code.pointer_argument(), code.pointer_argument()
    api, value, floats = state.pointer(_State.API), code.local(2), code.local(2)
    images, threads = _checked_batch(code, api, context, contents.image), _pool_size(code, api, context, state)
    # No kernel's workspace grows faster than the batch, and the pages that go unused cost nothing.
    workspace_bytes = images * contents.schedule.workspace_bytes(1)
    layout = FrameLayout(contents.schedule, contents.tables, images, threads, workspace_bytes)
    floats.set_word(0, layout.bytes // 4)
    call_api(code, api, "KernelContext_GetOutput", context, 0, floats, 1, value)
    call_api(code, api, "GetTensorMutableData", value.pointer(), value)
    frame, weights, offsets = value.pointer(), code.address_of(WEIGHTS), code.address_of("offsets")
    for place, word in layout.words(value.word()).items():
        frame.set_word(place, word)
    with code.loop(0, len(contents.weights.offsets)) as number:
        frame.set_word(number + (Frame.SLOTS + FIRST_EXTERNAL_SLOT), weights.plus_bytes(offsets.word(number)))
    return 0


def _checked_batch(code: Function, api: Pointer, context: Pointer, image: Sequence[int]) -> Int:
    """The number of images. onnxruntime checks the shape that the file declares, but that can be edited."""
    value, info, rank, sizes = code.local(2), code.local(2), code.local(2), code.local(8)
    call_api(code, api, "KernelContext_GetInput", context, 0, value)
    call_api(code, api, "GetTensorTypeAndShape", value.pointer(), info)
    call_api(code, api, "GetDimensionsCount", info.pointer(), rank)
    call_api(code, api, "GetDimensions", info.pointer(), sizes, rank.word().min(4))
    _release(api, "TensorTypeAndShapeInfo", info.pointer())
    message = (
        f"This model was compiled for an input of shape [N, {', '.join(map(str, image))}], with N at least 1. "
        "For another size, run darkparse convert --compile again with --size."
    )
    _require(api, rank.word().equals(4), _INVALID_ARGUMENT, message)
    fits = sizes.word() > 0
    for axis, size in enumerate(image, 1):
        fits &= sizes.word(axis).equals(size)
    _require(api, fits, _INVALID_ARGUMENT, message)
    return sizes.word()


def _pool_size(code: Function, api: Pointer, context: Pointer, state: Pointer) -> Int:
    """onnxruntime does not say how many threads a session has, so they are counted as they turn up for work.

    A busy one may be missed, which only costs speed. So runs 4, 16, 64 and so on count again, and the most holds.
    """
    run, count = state.plus_words(_State.RUNS).atomic_add() + 1, code.local(2 * len(_Count))
    with code.when((code.number(4**30) % run).equals(0) & (run % 3).equals(1)):  # a power of 4
        for place in _Count:
            count.set_word(place, 0)
        turn_up = code.address_of(code.module.define("turn up", _turn_up))
        call_api(code, api, "KernelContext_ParallelFor", context, turn_up, _MOST_THREADS, 0, count)
        state.set_word(_State.THREADS, state.word(_State.THREADS).max(count.word(_Count.THREADS)))
    return state.word(_State.THREADS)


def _turn_up(code: Function) -> None:
    """Each thread is counted once, because it takes no second task until the count is over."""
    count, steps = code.pointer_argument(), code.local(2)
    with code.when(count.word(_Count.IS_OVER).equals(0)):
        count.plus_words(_Count.THREADS).atomic_add()
        with code.loop(0, _WAITING_STEPS):
            steps.atomic_add()
        count.set_word(_Count.IS_OVER, 1)


def _require(api: Pointer, condition: Flag, error: int, message: str) -> None:
    """Otherwise the function returns an error."""
    code = api.code
    with code.when(~condition):
        code.leave(code.call(api.pointer(c_api.PLACES["CreateStatus"]), error, _text(code, f"darkparse: {message}")))


def _release(api: Pointer, kind: str, address: Pointer) -> None:
    api.code.call(api.pointer(c_api.PLACES[f"Release{kind}"]), address)


def _define_words(module: Module, name: str, words: Sequence[int], addresses: Mapping[int, str]) -> None:
    items = (
        f"i64 ptrtoint (ptr {addresses[at]} to i64)" if at in addresses else f"i64 {int(word)}"
        for at, word in enumerate(words)
    )
    module.declarations.add(f"@{name} = internal global [{len(words)} x i64] [{', '.join(items)}], align 64")


def _text(code: Function, text: str) -> Pointer:
    data, name = text.encode() + b"\0", f"text{len(code.module.declarations)}"
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    code.module.declarations.add(f'@{name} = private constant [{len(data)} x i8] c"{escaped}"')
    return code.address_of(name)


def _has_bits(number: Int, bits: int) -> Flag:
    return (number | bits).equals(number)


def _widened(code: Function, int32: str) -> Int:
    return Int(code, code.assign(f"zext i32 {int32} to i64"))
