import os

import pytest
import torch

# Triton reads this when it is imported. Its interpreter runs the kernels on CPU tensors.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


class SimulatedDeviceTensor(torch.Tensor):
    """A CPU tensor that the public functions treat as one on a GPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cpu = False


@pytest.fixture
def to_device(monkeypatch):
    """Return a function that copies an array to the GPU, or without one to a simulated device."""
    if torch.cuda.is_available():
        return lambda array: torch.tensor(array, device="cuda")
    monkeypatch.setattr("itlearn._gauss.tensors.planner.COMPILED_DEVICE_TYPES", set())
    return lambda array: torch.tensor(array).as_subclass(SimulatedDeviceTensor)


@pytest.fixture
def select_engine(monkeypatch):
    """Return a function that routes sums on the device to an engine, and returns its `method`."""

    def select(engine):
        is_triton = engine != "tiled"
        monkeypatch.setattr("itlearn._gauss.tensors.planner.supports_triton", lambda _: is_triton)
        monkeypatch.setattr("itlearn._gauss.tensors.tiled.MAX_TILE_ELEMENTS", 2000)
        if is_triton:
            pytest.importorskip("triton", minversion="3.6")
            from itlearn._gauss.tensors import gpu, grid

            threshold = 0 if engine == "tensor_cores" else float("inf")
            monkeypatch.setattr(gpu, "MIN_TENSOR_CORE_PRODUCTS", threshold)
            if not torch.cuda.is_available():  # the interpreter's time grows with the tile count
                for n_dims, tile in (2, (1, 128, 128)), (3, (32, 32, 32)):
                    tiling = grid.TILINGS_BY_DIMS[n_dims]._replace(convolution_tile=tile)
                    monkeypatch.setitem(grid.TILINGS_BY_DIMS, n_dims, tiling)
        return "fgt" if engine == "grid" else "direct"

    return select
