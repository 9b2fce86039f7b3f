"""From LLVM's text to machine code that runs at any address and calls nothing outside itself.

Such code needs no linker, so a process that finds it in the cache never loads LLVM, which takes 60 MB and as long as
loading a model. For the same reason this file runs as a script, in a process of its own. It imports only llvmlite.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple


class Source(NamedTuple):
    """A module's text, the functions to list at the start of its code, and the CPU as LLVM names it."""

    text: str
    entries: list[str]
    triple: str
    cpu: str
    features: str


def compiled(source: Source) -> bytes:
    """`machine_code`, from another process if possible. A failure is an ImportError, an OSError or a RuntimeError."""
    import llvmlite

    words = [sys.executable, "-I", "-S", __file__, str(Path(llvmlite.__file__).parents[1])]
    if can_start_python():
        # Files and no pipes, not even the one that `close_fds` makes: a fork by another thread would hold them open.
        with suppress(OSError), TemporaryFile() as given, TemporaryFile() as made, TemporaryFile() as errors:
            given.write(json.dumps(source).encode())
            given.seek(0)
            status = subprocess.call(
                words,
                stdin=given,
                stdout=made,
                stderr=errors,
                close_fds=os.name == "nt",
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            made.seek(0)
            errors.seek(0)
            if status or not (code := made.read()):
                last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise RuntimeError(last_words or f"the compiler ended with status {status}")
            return code
    return machine_code(source)


def can_start_python() -> bool:
    """In a frozen or embedding application, `sys.executable` is that application."""
    return not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")


def assembly(source: Source) -> str:
    """For any CPU. It starts with the offset of each of the entries, as an int64."""
    import llvmlite.binding as llvm

    with (
        _target_machine(source) as target,
        llvm.create_context() as context,
        llvm.parse_assembly(source.text, context) as module,
    ):
        text: str = target.emit_assembly(module)
    # Arm reaches a constant by its page, which only a linker knows. Within 1 MB, its distance will do instead.
    text = re.sub(r"\badrp(\s+\w+, [\w.]+)(\+\d+)?", r"adr\1", text)
    text = re.sub(r":lo12:[\w.]+", "#0", text)
    # With the constants in the same section as the code, the assembler itself resolves every reference.
    table = "".join(f".quad {name} - .Lstart\n" for name in source.entries)
    return ".text\n.Lstart:\n" + table + re.sub(r"(?m)^\s*\.section\s.*", ".text", text)


def machine_code(source: Source) -> bytes:
    """The `assembly`, assembled. llvmlite can do that only for the architecture that it runs on."""
    import llvmlite.binding as llvm

    llvm.initialize_native_asmparser()
    quoted = assembly(source).replace("\\", "\\5C").replace('"', "\\22")
    with (
        _target_machine(source) as target,
        llvm.create_context() as context,
        llvm.parse_assembly(f'module asm "{quoted}"', context) as module,
    ):
        image = llvm.ObjectFileRef.from_data(target.emit_object(module))
    sections = {section.name(): section.data() for section in image.sections() if section.size()}
    if any(name and name.startswith(b".rel") for name in sections):
        raise RuntimeError("the generated code calls a library")
    return bytes(sections[b".text"])


def _target_machine(source: Source) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(source.triple).create_target_machine(source.cpu, source.features, 2, "pic", "small")


def leave_loops_as_written() -> None:
    """Rewriting their addresses takes half of LLVM's time and gains nothing. This holds for the whole process."""
    import llvmlite.binding as llvm

    llvm.set_option("darkparse", "-disable-lsr")


if __name__ == "__main__":
    sys.path.append(sys.argv[1])  # where llvmlite is
    leave_loops_as_written()
    sys.stdout.buffer.write(machine_code(Source(*json.load(sys.stdin))))
