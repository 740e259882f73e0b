import numpy as np

from studyc.steps.views import Layer


def test_a_layer_keeps_arrays_until_they_take_half_of_its_size():
    layer = Layer(np.zeros((10, 10)))

    def is_kept(key, columns):
        first, second = (layer.share_if_room(key, lambda: np.ones((10, columns))) for _ in range(2))
        return first is second

    assert [is_kept(*each) for each in enumerate([3, 3, 2, 1])] == [True, False, True, False]
    assert layer.share("any size", lambda: np.ones(1000)) is layer.share("any size", list)
