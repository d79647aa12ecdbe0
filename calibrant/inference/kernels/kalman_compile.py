"""How the Kalman kernels are compiled.

Their loops are short or already written on lanes, so LLVM's unrolling would gain nothing. Asking it for
small code instead shortens the first call by about a third.
"""

from collections.abc import Callable
from typing import Any

from numba.core import compiler, compiler_machinery, lowering, typed_passes, types

from calibrant.inference.kernels.jit import kernel


class _SmallLower(lowering.Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        self.builder.function.attributes.add("optsize")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _SmallLowering(typed_passes.NativeLowering):
    _name = "calibrant_small_lowering"
    lowering_class = _SmallLower


class _SmallCode(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_SmallLowering if stage is typed_passes.NativeLowering else stage, description)
            for stage, description in pipeline.passes
        ]
        return [pipeline]


def entry(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls."""
    return kernel(function, pipeline_class=_SmallCode)


def step(function: Callable[..., Any], **options: Any) -> Any:
    """A function for kernels alone. Unless `_nrt=True` it cannot allocate, and arrays pass to it for free."""
    inner = {"cache": False, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = kernel(function, pipeline_class=_SmallCode, **inner | options)
    resolve = compiled.get_call_template
    # Numba would otherwise compile it again for every constant that it is called with.
    compiled.get_call_template = lambda given, named: resolve(tuple(map(types.unliteral, given)), named)
    return compiled
