"""Blind source separation, projection pursuit and blind deconvolution by minimum entropy."""

from itlearn._separation.convolutive import ConvolutiveICA
from itlearn._separation.deconvolution import BlindDeconvolution
from itlearn._separation.ica import ICA
from itlearn._separation.pursuit import ProjectionPursuit
from itlearn._separation.recordings import envelope_correlation
from itlearn._separation.scoring import signal_to_interference

__all__ = [
    "ICA",
    "BlindDeconvolution",
    "ConvolutiveICA",
    "ProjectionPursuit",
    "envelope_correlation",
    "signal_to_interference",
]
