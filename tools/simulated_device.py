"""Train and run every recipe on a simulated accelerator, so that device faults show on a machine without one.

Its tensors hold CPU tensors, so shapes may depend on data, which fake tensors do not allow. Like CUDA, it refuses
an operation that mixes devices, and `.numpy()`. Like Apple's mps, it refuses float64.
"""

import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch
from recipe_overrides import get_minimal_overrides
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import huwsod
from huwsod.data.demo import write_scenes
from huwsod.students.dense import DenseOutputs

DEVICE_TYPE = "simulated"
aten = torch.ops.aten
# CUDA also accepts CPU tensors as these operations' indices, and as either side of a copy.
INDEXING_OPERATIONS = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class DeviceError(RuntimeError):
    pass


class SimulatedTensor(Tensor):
    storage_tensor: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, values: Tensor) -> Self:
        if values.dtype == torch.float64:
            raise DeviceError("A float64 tensor is on the device, and mps has no float64.")
        tensor: Self = Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=torch.device(DEVICE_TYPE, 0),
        )
        tensor.storage_tensor = values
        return tensor

    def tolist(self) -> Any:
        return self.storage_tensor.tolist()

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return run_operation(func, *args, **kwargs or {})


def check_devices(operation: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
    if operation.overloadpacket in INDEXING_OPERATIONS:
        if not isinstance(arguments[0], SimulatedTensor):
            raise DeviceError(f"{operation} indexes a CPU tensor with a tensor on the device.")
        arguments = arguments[2:]
    cpu_tensors = [value for value in tree_leaves([arguments, options]) if isinstance(value, Tensor) and value.is_cpu]
    writes_to_cpu = operation._schema.is_mutable and isinstance(arguments[0], Tensor) and arguments[0].is_cpu
    if operation.overloadpacket is not aten.copy_ and any(value.ndim or writes_to_cpu for value in cpu_tensors):
        raise DeviceError(f"{operation} received a CPU tensor of shape {tuple(cpu_tensors[0].shape)}.")


def run_operation(operation: Any, *arguments: Any, **options: Any) -> Any:
    if operation.overloadpacket is aten.convolution_overrideable:
        operation = aten.convolution.default
    is_transfer = operation.overloadpacket is aten._to_copy
    if not is_transfer:
        check_devices(operation, arguments, options)
    cpu_arguments, cpu_options = tree_map_only(
        SimulatedTensor, lambda value: value.storage_tensor, (arguments, options)
    )
    if target_device := options.get("device"):
        cpu_options["device"] = torch.device("cpu")
    result = operation(*cpu_arguments, **cpu_options)
    if operation._schema.is_mutable and isinstance(result, Tensor):
        return options.get("out", arguments[0])
    if target_device and target_device.type == "cpu":
        return result
    result = tree_map_only(Tensor, SimulatedTensor, result)
    return return_and_correct_aliasing(operation, arguments, options, result) if operation.is_view else result


def register_device() -> torch.library.Library:
    """Make the simulated device PyTorch's accelerator. That lasts while the returned library does."""
    backend: dict[str, Callable[..., object]] = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "_is_in_bad_fork": lambda: False,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_amp_supported_dtype": lambda: [torch.float16],
        # It draws from the CPU's generator.
        "manual_seed": lambda seed: None,
        "manual_seed_all": lambda seed: None,
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
    }
    _setup_privateuseone_for_python_backend(DEVICE_TYPE, SimpleNamespace(**backend))
    torch.__future__.set_swap_module_params_on_conversion(True)  # so that shared parameters stay shared, as on CUDA
    # These have no tensor argument to dispatch on, or run with Python dispatch off.
    library = torch.library.Library("aten", "IMPL")
    for factory in (
        "empty.memory_format",
        "empty_strided",
        "arange",
        "arange.start",
        "arange.start_step",
        "eye",
        "eye.m",
    ):
        name, _, overload = factory.partition(".")
        library.impl(
            factory, partial(run_operation, getattr(getattr(aten, name), overload or "default")), "PrivateUse1"
        )
    library.impl(
        "_copy_from", lambda source, target, _=False: run_operation(aten.copy_.default, target, source), "PrivateUse1"
    )
    return library


def add_cpu_tensor(outputs: DenseOutputs) -> Tensor:
    return (outputs.logits + torch.ones(outputs.logits.shape)).mean()


def main(names: Sequence[str]) -> None:
    _library = register_device()
    with tempfile.TemporaryDirectory() as directory:
        scenes = write_scenes(Path(directory, "scenes"), train=4, test=1)

        def run_recipe(name: str, **overrides: object) -> None:
            settings, out = get_minimal_overrides(name) | overrides, tempfile.mkdtemp(dir=directory)
            huwsod.train(scenes, recipe=name, set=settings, out=out, device=DEVICE_TYPE)
            detector = huwsod.load(out, device=DEVICE_TYPE)
            assert all(isinstance(parameter, SimulatedTensor) for parameter in detector.model.parameters())
            detector.predict(scenes / "JPEGImages" / "010000.jpg")

        for name in names or huwsod.recipes():
            run_recipe(name)
            print(f"{name}: trains and predicts on the simulated device", flush=True)
        try:
            run_recipe("supervised", **{"head.loss": add_cpu_tensor})
        except DeviceError as error:
            print(f"A deliberate fault is detected: {error}")
        else:
            sys.exit("The simulated device accepted a CPU tensor.")


if __name__ == "__main__":
    main(sys.argv[1:])
