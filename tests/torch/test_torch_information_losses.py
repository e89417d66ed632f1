"""`MutualInformationLoss` and `BottleneckLoss`."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.interpolate import BSpline
from torch import nn
from torch.nn import functional

from itlearn.torch import BottleneckLoss, MutualInformationLoss


def compute_dense_information(moving, fixed, weights, n_bins):
    """Return the information of one pair in [0, 1], from a voxels x bins matrix for each image."""
    window = BSpline.basis_element([-1.5, -0.5, 0.5, 1.5], extrapolate=False)
    left, right = (
        np.nan_to_num(
            window(x.reshape(-1, 1).clip(0, 1) * (n_bins - 1) - np.arange(-1, n_bins + 1))
        )
        for x in (moving, fixed)
    )
    joint = left.T @ (weights.reshape(-1, 1) * right)
    entropies = [stats.entropy(p) for p in (joint.sum(0), joint.sum(1), joint.ravel())]
    return entropies[0] + entropies[1] - entropies[2]


@pytest.mark.parametrize("spatial_shape", [(20, 30), (6, 7, 8)])
def test_image_loss_matches_dense_computation(sample_normal, spatial_shape):
    moving = 0.5 + 0.3 * sample_normal(2, 1, *spatial_shape)
    fixed = moving.square() + 0.1 * sample_normal(2, 1, *spatial_shape)
    mask = sample_normal(2, 1, *spatial_shape).relu()
    arrays = [tensor.numpy(force=True) for tensor in (moving, fixed, mask)]
    expected = np.mean([compute_dense_information(*pair, 16) for pair in zip(*arrays, strict=True)])
    loss = MutualInformationLoss(16, intensity_range=(0, 1))
    assert loss(moving, fixed, mask).item() == pytest.approx(-expected, rel=1e-7)
    inputs = [x[..., :2, :3].detach().requires_grad_() for x in (moving, fixed, mask + 0.1)]
    assert torch.autograd.gradgradcheck(loss, inputs, fast_mode=True, nondet_tol=1e-10)
    assert torch.autograd.gradcheck(loss, inputs, fast_mode=True, nondet_tol=1e-10)


def test_image_loss_ignores_units_hot_pixels_and_masked_voxels(sample_normal):
    moving, loss = sample_normal(1, 1, 64, 64).detach(), MutualInformationLoss()
    fixed = moving.abs() + 0.2 * sample_normal(1, 1, 64, 64).detach()
    expected = loss(moving, fixed).item()
    assert loss(1e9 - moving, 1e-9 * fixed).item() == pytest.approx(expected, rel=1e-5)
    assert loss(fixed.half(), moving.half()).item() == pytest.approx(expected, rel=1e-2)
    fixed[..., 0, 0] = 1e6
    assert loss(moving, fixed).item() == pytest.approx(expected, rel=0.02)
    mask = torch.zeros_like(moving, dtype=torch.bool)
    mask[..., 32:] = True
    expected = loss(moving[..., 32:], fixed[..., 32:]).item()
    moving = moving.where(mask, math.nan).requires_grad_()
    value = loss(moving, fixed, mask)
    assert value.item() == pytest.approx(expected)
    assert not torch.autograd.grad(value, moving)[0][~mask].any()


def test_constant_image_and_empty_mask_give_zero(sample_normal):
    moving, loss = sample_normal(1, 1, 9, 9), MutualInformationLoss()
    zeros = torch.zeros_like(moving)
    for value in loss(moving, zeros), loss(0 * moving, moving), loss(moving, moving, zeros):
        assert value.item() == pytest.approx(0, abs=1e-8)
        assert torch.autograd.grad(value, moving)[0].isfinite().all()


def test_image_loss_recovers_a_shift_between_modalities():
    torch.manual_seed(0)
    image = functional.interpolate(torch.rand(1, 1, 8, 8), size=64, mode="bicubic")

    def shift_image(shift):
        matrix = torch.cat([torch.eye(2), shift[:, None] / 32], 1)
        grid = functional.affine_grid(matrix[None], [1, 1, 64, 64], align_corners=False)
        return functional.grid_sample(image, grid, padding_mode="border", align_corners=False)

    expected, shift = torch.tensor([2.3, -1.6]), torch.zeros(2, requires_grad=True)
    fixed = 1000 * (5 * shift_image(expected)).cos() + 30 * torch.randn(64, 64)
    optimizer = torch.optim.Adam([shift], 0.1, betas=(0.5, 0.99))
    for _ in range(80):
        optimizer.zero_grad()
        MutualInformationLoss()(shift_image(shift), fixed).backward()
        optimizer.step()
    torch.testing.assert_close(shift, expected, atol=0.1, rtol=0)


def test_invalid_arguments_are_named():
    image, loss = torch.rand(2, 1, 5, 5), MutualInformationLoss()
    for call, message in [
        (lambda: loss(image, image[:1]), "one shape"),
        (lambda: loss(image, image, image[0]), "mask has shape"),
        (lambda: loss(image, image, -image), "mask must not be negative"),
        (lambda: loss(image, image / 0), "fixed contains infinity"),
        (lambda: loss(image * math.nan, image, image), "moving contains NaN"),
        (lambda: MutualInformationLoss(1), "n_bins"),
        (lambda: MutualInformationLoss(intensity_range=(1, 0)), "intensity_range"),
        (lambda: BottleneckLoss(0), "noise_std"),
        (lambda: BottleneckLoss(1)(image * math.nan), "code_means contains NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


INTERPRETER_SCRIPT = """
import torch
from itlearn.torch import _histogram_kernels as plain, _histogram_triton as fused
moving, fixed, mask = torch.rand(3, 2, 700)
binning, tables = torch.tensor([[[0.1, 9.0], [0.0, 6.0]]] * 2), torch.rand(2, 10, 10)
for weights, orders in (None, (0, 0)), (mask, (1, 0)), (mask, (2, 1)):
    images, close = (moving, fixed, weights, binning), {"rtol": 1e-4, "atol": 1e-2}
    expected = plain.accumulate_on_device(*images, n_bins=8, orders=orders)
    actual = fused.accumulate(*images, n_bins=8, orders=orders)
    torch.testing.assert_close(actual, expected, **close)
    expected = plain.interpolate_on_device(*images, tables=tables, orders=orders)
    actual = fused.interpolate(*images, tables=tables, orders=orders)
    torch.testing.assert_close(actual, expected, **close)
"""
HOPPER_SCRIPT = """
import triton
from triton.backends.compiler import GPUTarget
from itlearn.torch._histogram_triton import _visit_cells as kernel
signature = dict(zip(kernel.arg_names, ["*fp32"] * 6 + ["i32"] * 3 + ["constexpr"] * 5))
for is_adjoint in False, True:
    constants = dict(zip(kernel.arg_names[9:], (int(is_adjoint), 0, True, is_adjoint, 512)))
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]
"""


@pytest.mark.parametrize(
    ("script", "interpret"),
    [(INTERPRETER_SCRIPT, "1"), (HOPPER_SCRIPT, "0")],
    ids=["run", "compile"],
)
def test_triton_histogram_without_a_gpu(script, interpret):
    """Triton reads TRITON_INTERPRET on import, so each mode needs its own process."""
    pytest.importorskip("triton", minversion="3.6")
    environment = {**os.environ, "TRITON_INTERPRET": interpret}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, timeout=600)


def test_bottleneck_matches_dense_computation(sample_normal):
    means = sample_normal(200, 4, 2)
    distances = torch.cdist(means.flatten(1), means.flatten(1))
    expected = math.log(200) - (-0.5 * (distances / 0.8) ** 2).logsumexp(1).mean()
    torch.testing.assert_close(BottleneckLoss(0.8)(means), expected, atol=1e-5, rtol=0)
    assert BottleneckLoss(0.8)(means[:1]).item() == pytest.approx(0, abs=1e-6)
    assert BottleneckLoss(0.8)(1e6 * means).item() == pytest.approx(math.log(200))


def test_encoder_cannot_push_the_bound_below_the_information():
    torch.manual_seed(0)
    x, encoder, loss = torch.randn(128, 8), nn.Linear(8, 64), BottleneckLoss(2.0)
    optimizer, bounds = torch.optim.Adam(encoder.parameters(), 0.02), []
    for _ in range(12):
        means = encoder(x)
        bound, codes = loss(means), means + 2 * torch.randn(8, 128, 64)
        log_kernels = -torch.cdist(codes, means[None]).square() / 8
        log_posteriors = log_kernels.log_softmax(-1).diagonal(dim1=1, dim2=2)
        assert bound > math.log(128) + log_posteriors.mean() - 0.05
        optimizer.zero_grad()
        bound.backward()
        optimizer.step()
        bounds.append(bound.item())
    assert 0 < bounds[-1] < bounds[0] / 3
