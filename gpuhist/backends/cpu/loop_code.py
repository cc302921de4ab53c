"""A compiled loop as bytes, and back, through private parts of Numba.

Numba's own way readies the compiler as it loads, which takes longer than a small job. Here a loop
brings only what running it needs.
"""

import pickle
from functools import cache, partial
from typing import Any

from llvmlite import binding as llvm
from numba.core.compiler import CompileResult
from numba.core.environment import Environment
from numba.core.runtime import _nrt_python
from numba.core.serialize import dumps

FORMAT = 2
_EMPTY_ENVIRONMENT = Environment({})


def stored(compiled: Any) -> bytes:
    (name, _, (machine_code, bitcode)), *description, environments = compiled._reduce()
    # To load an environment is to import the compiler's module that it came from. Most are empty.
    empty = [environment.env_name for environment in environments if not environment.consts]
    filled = [environment for environment in environments if environment.consts]
    return bytes(dumps((name, machine_code, bitcode, empty, *description, filled)))


def loaded(code: bytes, context: Any) -> Any:
    name, machine_code, bitcode, empty, function, *description = pickle.loads(code)
    _expose_allocator()
    # Numba would parse the bitcode now, to learn this one name. Only a new loop that calls this
    # one needs the rest.
    context.codegen()._engine._defined_symbols.add(function.llvm_cpython_wrapper_name)
    library = name, "object", (machine_code, _no_bitcode())
    compiled = CompileResult._rebuild(context, library, function, *description)
    compiled.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
    for environment in empty:
        context.codegen().set_env(environment, _EMPTY_ENVIRONMENT)
    return compiled


@cache
def _expose_allocator() -> None:
    """The half of Numba's runtime that is in C. Each loop has its own copy of the other half."""
    for name, address in _nrt_python.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


@cache
def _no_bitcode() -> bytes:
    return bytes(llvm.parse_assembly("").as_bitcode())
