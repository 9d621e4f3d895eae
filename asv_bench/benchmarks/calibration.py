"""Clipping methods and calibrators."""

import numpy as np

import bitwright as bw

from . import student_t


class Clipping:
    params = (("int8", "int4-ch-asym"), ("percentile", "entropy"))
    param_names = ("format", "method")

    def setup(self, format, method):
        self.values = student_t((2048, 2048))
        self.time_quantize(format, method)

    def time_quantize(self, format, method):
        bw.quantize(self.values, format, method)

    def track_relative_mse(self, format, method):
        return bw.measure(self.values, format, method).relative_mse


class Calibrators:
    params = ("MinMax", "MovingAverage", "Percentile", "Histogram")
    param_names = ("kind",)

    def setup(self, kind):
        self.batches = np.split(student_t((2048, 2048)), 4)
        self.time_calibrate(kind)

    def time_calibrate(self, kind):
        calibrator = getattr(bw, f"{kind}Calibrator")()
        for batch in self.batches:
            calibrator.update(batch)
        calibrator.parameters("int8-asym")
