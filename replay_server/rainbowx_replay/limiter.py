"""Holds the ratio of samples to inserts, in both directions."""


class RateLimiter:
    """Each step after the warm-up owes `ratio` samples. A ratio of 0 leaves only the warm-up.

    Sampling waits while the debt is negative, and inserting while it is above a positive window,
    so one of the two is always allowed, whatever the sizes of blocks and requests.

    `sampled` is what is behind the learner's weights, by its own word. So updates that it loses are owed again.
    """

    def __init__(self, ratio: float, min_size: int, block_size: int, request_size: int, since: int = 0) -> None:
        """Only steps after `since` owe samples at this ratio, and `sampled` counts from there too."""
        self.since = max(min_size, since)
        self.ratio = ratio
        self.min_size = min_size
        self.window = block_size * ratio + 2 * request_size  # one request being trained on, and one in flight
        self.inserted = 0  # in the whole run
        self.missing = 0  # of those, what a start of the service did not get back
        self.sampled = 0

    @property
    def debt(self) -> float:
        return (self.inserted - self.since) * self.ratio - self.sampled

    @property
    def warm(self) -> bool:
        return self.inserted - self.missing >= self.min_size

    @property
    def can_insert(self) -> bool:
        return not self.warm or self.debt < self.window

    @property
    def can_sample(self) -> bool:
        return self.warm and (self.ratio == 0 or self.debt >= 0)
