"""Naive forms that the tests of several packages compare with."""


def naive_projection(values, probabilities, support):
    result = [0.0] * len(support)
    for value, probability in zip(values, probabilities, strict=True):
        value = min(max(value, support[0]), support[-1])
        low = max(i for i in range(len(support) - 1) if support[i] <= value)
        share = (value - support[low]) / (support[low + 1] - support[low])
        result[low] += probability * (1 - share)
        result[low + 1] += probability * share
    return result
