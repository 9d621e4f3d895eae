import numpy as np

from bitwright.models.recipe import DEFAULT_RECIPE, Recipe


def fitted(recipe, inputs, drift):
    curvature = recipe.curvature(inputs.T @ inputs, len(inputs))
    return recipe.step(drift.T @ inputs, curvature, of_stream=True)


def test_a_drift_that_is_mostly_noise_is_not_made_worse_on_new_tokens():
    random = np.random.default_rng(0)
    inputs = random.standard_normal((2, 2048, 128), np.float32)
    cause = 0.015 * random.standard_normal((128, 64), np.float32)
    drift = inputs @ cause + random.standard_normal((2, 2048, 64), np.float32)

    def left_over(step):
        return np.square(drift[1] - inputs[1] @ step.T).mean()

    unrestrained = np.linalg.lstsq(inputs[0], drift[0])[0].T
    none = fitted(Recipe(two_streams=False), inputs[0], drift[0])
    assert not none.any()
    ours = fitted(DEFAULT_RECIPE, inputs[0], drift[0])
    assert left_over(ours) < left_over(none) < left_over(unrestrained)
