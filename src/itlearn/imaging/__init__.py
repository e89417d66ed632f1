"""Multimodal image registration, motion correction and bias field correction."""

from itlearn.imaging._bias import BiasCorrection, correct_bias
from itlearn.imaging._image import check_image_shape
from itlearn.imaging._motion import MotionCorrection, correct_motion
from itlearn.imaging._registration import register
from itlearn.imaging._resampling import apply_transform, convert_itk_transform
from itlearn.imaging._result import Registration

__all__ = [
    "BiasCorrection",
    "MotionCorrection",
    "Registration",
    "apply_transform",
    "check_image_shape",
    "convert_itk_transform",
    "correct_bias",
    "correct_motion",
    "register",
]
