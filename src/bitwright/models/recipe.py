"""The constants of calibration. docs/calibration.md shows what each is worth."""

from dataclasses import dataclass

import numpy as np

from bitwright.quantization.error_feedback import Curvature


@dataclass(frozen=True)
class Recipe:
    #: How much of the way to the float model's outputs each layer aims. 0 gives plain GPTQ.
    correction: float = 0.7
    #: Whether tokens count by their effect on the predictions, and not by their size.
    weigh_tokens: bool = True
    #: Whether a row's error is made up for by other rows.
    row_feedback: bool = True
    #: Whether the head is calibrated.
    head: bool = True
    #: Passes of coordinate descent over the codes, after the sweep.
    refinements: int = 3
    #: How many of the tokens also go through the backward pass.
    backward_tokens: int = 1 << 14
    damping: float = 0.03
    floor: float = 0.03
    row_damping: float = 0.5

    def curvature(self, gram: np.ndarray, tokens: int) -> Curvature:
        return Curvature(gram, tokens, self.damping, self.floor)


DEFAULT_RECIPE = Recipe()
