"""The constants of calibration. docs/calibration.md shows what each is worth."""

from dataclasses import dataclass

import numpy as np

from bitwright.quantization.error_feedback import Curvature

# How much of the way a layer goes to undo the drift of its inputs.
_INPUT_SHARE = 0.7


@dataclass(frozen=True)
class Recipe:
    #: Whether layers aim at the float model's outputs. If not, this is plain GPTQ.
    two_streams: bool = True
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
    #: Times inputs per token. The stream's drift is mostly noise, which a full fit would learn.
    stream_damping: float = 20
    #: How many tokens a sequence's first counts for in the stream, where all others attend to it.
    first_token: float = 1

    def curvature(self, gram: np.ndarray, tokens: int) -> Curvature:
        return Curvature(gram, tokens, self.damping, self.floor)

    def step(self, pull: np.ndarray, inputs: Curvature, of_stream: bool) -> np.ndarray:
        """The linear map from a layer's inputs that best cancels a drift D, given `pull` = DᵀX."""
        if not self.two_streams:
            return np.zeros_like(pull)
        if not of_stream:
            return _INPUT_SHARE * inputs.solve(pull)
        damping = self.damping + self.stream_damping * inputs.size / inputs.tokens
        return Curvature(inputs.gram, inputs.tokens, damping, self.floor).solve(pull)


DEFAULT_RECIPE = Recipe()
#: Pruning shrinks activations, and can lose the huge ones that draw attention to a first token.
PRUNING_RECIPE = Recipe(first_token=64)
