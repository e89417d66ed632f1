"""Registration of successive frames to one reference, each from the pose of the frame before."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from itlearn._utils.arrays import Floats, Mask
from itlearn._utils.progress import ignore_progress
from itlearn.imaging._image import Image, embed_affine_in_3d, invert_affine
from itlearn.imaging._pyramid import Pyramid
from itlearn.imaging._pyramid_pair import PyramidPair
from itlearn.imaging._search import find_match, track_pose

_SIMILAR_SCORE_RATIO = 1.25  # of two scores, each less the score of independent images
_INDEPENDENCE_SCORE = 1.0


class FrameMatch(NamedTuple):
    matrix: Floats  # from indices of the reference to indices of the frame
    score: float
    is_trusted: bool


class FrameTracker:
    """Optimises each frame's pose locally, and searches all poses only for an unfamiliar score.

    A search costs several times as much, and validates its match. A frame that scores about as
    high as a trusted one needs neither; nor does one that scores no higher than the untrusted
    frames just before it.
    """

    def __init__(self, reference: Image, mask: Mask | None, transform: str) -> None:
        self._length_unit = float(reference.grid.spacing.min())
        pyramid = Pyramid(reference, mask, "the reference", self._length_unit)
        self._pair = PyramidPair(pyramid, pyramid, transform, "normalized_entropy")
        self._pose = np.eye(4)
        self._min_trusted_excess, self._max_untrusted_excess = math.inf, -math.inf
        # This also draws the samples, so an unusable reference raises here and not in a frame.
        score = track_pose(self._pair, self._pose[None])[1]
        self.reference_match = FrameMatch(np.eye(pyramid.ndim + 1), score, True)

    def register_frame(self, frame: Image) -> FrameMatch:
        """Register a frame on the reference's grid. A blank one keeps the previous pose."""
        try:
            pyramid = Pyramid(frame, None, "the frame", self._length_unit)
            score, is_trusted = self._update_pose(replace(self._pair, target=pyramid))
        except ValueError:  # the frame is constant, or nearly all NaN
            score, is_trusted = math.nan, False
        return FrameMatch(self._pair.convert_to_indices(self._pose), score, is_trusted)

    def _update_pose(self, pair: PyramidPair) -> tuple[float, bool]:
        """Return the score of the new pose, and whether it is trusted."""
        self._pose, score = track_pose(pair, np.array([self._pose, np.eye(4)]))
        excess = score - _INDEPENDENCE_SCORE
        is_trusted = excess * _SIMILAR_SCORE_RATIO > self._min_trusted_excess
        if not is_trusted and excess > _SIMILAR_SCORE_RATIO * self._max_untrusted_excess:
            match = find_match(pair, self._pose, ("intensity",), ignore_progress)
            self._pose, score, is_trusted = match.pose, match.score, not match.failure_reason
            excess = score - _INDEPENDENCE_SCORE
            if is_trusted:
                self._min_trusted_excess = min(self._min_trusted_excess, excess)
            else:
                self._max_untrusted_excess = excess
        if is_trusted:
            self._max_untrusted_excess = -math.inf
        return score, is_trusted

    def compute_displacements(self, matrices: Floats) -> Floats:
        """Return the RMS distance by which the reference's foreground moves from frame to frame."""
        source = self._pair.source
        moments, affine = source.foreground_moments, source.base_level.affine
        poses = affine @ np.array([embed_affine_in_3d(m) for m in matrices]) @ invert_affine(affine)
        changes = np.diff(poses, axis=0, prepend=poses[:1])[:, :3]
        shifts = changes @ np.append(moments.centroid, 1)
        deviations = changes[:, :, :3] @ moments.cholesky_factor
        mean_squares = np.square(shifts).sum(axis=1) + np.square(deviations).sum(axis=(1, 2))
        return np.asarray(self._length_unit * np.sqrt(mean_squares))
