"""LLVM's part: from IR to object code, and from object code to an address."""

import functools
import itertools

import llvmlite.binding as llvm

from torchy.compiler.targets import Target

ENTRY_POINT = "kernel"
LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

_library_numbers = itertools.count()


def object_code(ir: str, target: Target) -> bytes:
    with llvm.create_context() as context, _parse(ir, context) as module:
        return bytes(_target_machine(target).emit_object(module))


def assembly(ir: str, target: Target) -> str:
    with llvm.create_context() as context, _parse(ir, context) as module:
        return str(_target_machine(target).emit_assembly(module))


def link(code: bytes) -> int:
    """Load object code for good, and return the address of its entry point."""
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    tracker = library.export_symbol(ENTRY_POINT).link(_jit(), f"kernel{next(_library_numbers)}")
    tracker.detach()  # Or its finaliser would unload code that native threads may still run.
    return int(tracker[ENTRY_POINT])


def _parse(ir: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    """A context of its own lets a module's types and constants be freed with it."""
    module = llvm.parse_assembly(ir, context)
    try:
        module.verify()  # The code generator aborts the process on bad IR; this raises.
    except RuntimeError:
        module.close()
        raise
    return module


@functools.cache
def _initialize_native() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@functools.cache
def _target_machine(target: Target) -> llvm.TargetMachine:
    _initialize_native()
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=",".join(f"+{feature}" for feature in sorted(target.features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@functools.cache
def _jit() -> llvm.LLJIT:
    _initialize_native()
    jit = llvm.create_lljit_compiler(suppress_errors=True)
    jit._owned = True  # Never disposed of, so that kernels outlive the interpreter's shutdown.
    return jit
