"""Each test has a pose that one rule of the validation decides."""

import numpy as np
import pytest
from head_phantom import make_affine, make_tissue_labels, simulate_scan, transform_image
from scipy import ndimage

from itlearn.imaging._image import as_image, embed_affine_in_3d
from itlearn.imaging._pyramid import Pyramid
from itlearn.imaging._pyramid_pair import PyramidPair, Stage
from itlearn.imaging._validation import MatchValidator

NOISE = np.random.default_rng(0).normal(size=(2, 160, 150))
TEXTURE, OTHER_TEXTURE = ndimage.gaussian_filter(NOISE, (0, 3, 3))


def validate_matrix(fixed, moving, matrix=None):
    """Return the confidence and the failure reason of a matrix between indices, with no search."""
    source, target = (Pyramid(as_image(image, ""), None, "", 1.0) for image in (fixed, moving))
    pose = np.eye(4) if matrix is None else embed_affine_in_3d(matrix)
    pose = target.base_level.affine @ pose @ np.linalg.inv(source.base_level.affine)
    pair = PyramidPair(source, target, "rigid", "normalized_entropy")
    return MatchValidator(pair, Stage(2, 5000, 20, 0, 0)).validate_match(pose, pose[None])


def test_symmetry_is_found_without_a_candidate():
    labels = make_tissue_labels((80, 70))
    symmetric = np.maximum(labels, labels[::-1, ::-1])
    for tissues, reason in (labels, None), (symmetric, "another pose fits about as well"):
        images = simulate_scan(tissues, "t1"), simulate_scan(tissues, "t2")
        assert validate_matrix(*images)[1] == reason


def test_small_overlap_is_rejected():
    matrix = make_affine(TEXTURE.shape, 0, (135, 0))
    assert "less than 20%" in validate_matrix(TEXTURE, np.roll(TEXTURE, 135, 0), matrix)[1]


def test_smooth_images_have_few_independent_regions():
    smooth = ndimage.gaussian_filter(NOISE[0], 25)
    assert validate_matrix(smooth, smooth)[0] < validate_matrix(TEXTURE, TEXTURE)[0] / 4


def test_match_under_strong_noise_is_trusted():
    smooth = ndimage.gaussian_filter(NOISE[0], 6)
    fixed, moving = smooth / smooth.std() + 1.5 * NOISE[::-1, ::-1]
    assert validate_matrix(fixed, moving)[1] is None


@pytest.mark.parametrize(("degrees", "is_trusted"), [(0, False), (20, True)])
def test_partial_agreement_is_suspect_only_on_aligned_grids(degrees, is_trusted):
    moving = np.where(np.arange(150) < 35, OTHER_TEXTURE, TEXTURE)
    matrix = make_affine(TEXTURE.shape, degrees)
    _, reason = validate_matrix(TEXTURE, transform_image(moving, matrix), matrix)
    assert (reason is None) == is_trusted
