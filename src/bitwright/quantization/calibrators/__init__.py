"""Choosing one scale for a stream of activations, in bounded memory."""

from bitwright.quantization.calibrators.base import Calibrator
from bitwright.quantization.calibrators.extremes import MinMaxCalibrator, MovingAverageCalibrator
from bitwright.quantization.calibrators.histogram import HistogramCalibrator
from bitwright.quantization.calibrators.parameters import QuantizationParameters, fake_quantize
from bitwright.quantization.calibrators.percentile import PercentileCalibrator

__all__ = [
    "Calibrator",
    "HistogramCalibrator",
    "MinMaxCalibrator",
    "MovingAverageCalibrator",
    "PercentileCalibrator",
    "QuantizationParameters",
    "fake_quantize",
]
