"""A token bucket rate limiter."""

import time
from collections.abc import Callable


class TokenBucket:
    def __init__(
        self, tokens_per_second: float, capacity: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._tokens_per_second, self._capacity, self._clock = tokens_per_second, capacity, clock
        self._token_count, self._refilled_at = capacity, clock()

    def acquire_token(self) -> bool:
        """Consume one token without blocking. Return False if none is available."""
        now = self._clock()
        refill = (now - self._refilled_at) * self._tokens_per_second
        self._token_count = min(self._capacity, self._token_count + refill)
        self._refilled_at = now
        is_acquired = self._token_count >= 1
        self._token_count -= is_acquired
        return is_acquired
