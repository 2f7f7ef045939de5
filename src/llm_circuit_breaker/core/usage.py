"""What a call used, and what that costs at given rates."""

from msgspec import Struct

from .money import Nanos

BYTES_PER_TOKEN = 2.5  # denser than nearly all real text, so that estimates err high

# Nanodollars for each search, where no price is listed.
WEB_SEARCH = 10e6
FILE_SEARCH = 2.5e6

# A reply that never reported usage is assumed to have been written at this pace, plus an allowance
# for what the provider went on writing after we stopped listening.
_TOKENS_PER_SECOND = 100
_UNSEEN_TOKENS = 4096


class Usage(Struct, gc=False):
    """Billed quantities. `input_tokens` is the whole prompt and `output_tokens` includes reasoning."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    # Parts of the four counts above that have rates of their own.
    long_cache_write_tokens: int = 0
    audio_input_tokens: int = 0  # not cached
    audio_cache_read_tokens: int = 0
    image_input_tokens: int = 0  # not cached
    audio_output_tokens: int = 0
    image_output_tokens: int = 0
    # Billed beside tokens.
    web_searches: int = 0
    file_searches: int = 0
    audio_seconds: float = 0
    characters: int = 0
    model: str | None = None  # set where this part of a call ran on another model


class Rates(Struct, frozen=True):
    """Nanodollars per unit."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_cache_write: float
    audio_input: float
    audio_cache_read: float
    image_input: float
    audio_output: float
    image_output: float
    web_search: float = WEB_SEARCH
    file_search: float = FILE_SEARCH
    audio_second: float = 0
    character: float = 0
    request: float = 0

    def cost(self, usage: Usage) -> Nanos:
        # Some providers report overlapping counts, so each class takes only what the last one left.
        read = min(usage.cache_read_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        fresh = usage.input_tokens - read - written
        cost = fresh * self.input + read * self.cache_read + written * self.cache_write
        cost += usage.output_tokens * self.output + self.request
        if usage.long_cache_write_tokens:
            cost += min(usage.long_cache_write_tokens, written) * (self.long_cache_write - self.cache_write)
        if usage.audio_input_tokens or usage.audio_cache_read_tokens or usage.audio_output_tokens:
            cost += min(usage.audio_input_tokens, fresh) * (self.audio_input - self.input)
            cost += min(usage.audio_cache_read_tokens, read) * (self.audio_cache_read - self.cache_read)
            cost += min(usage.audio_output_tokens, usage.output_tokens) * (self.audio_output - self.output)
        if usage.image_input_tokens or usage.image_output_tokens:
            cost += min(usage.image_input_tokens, fresh) * (self.image_input - self.input)
            cost += min(usage.image_output_tokens, usage.output_tokens) * (self.image_output - self.output)
        cost += usage.web_searches * self.web_search + usage.file_searches * self.file_search
        return round(cost + usage.audio_seconds * self.audio_second + usage.characters * self.character)


def tokens_in(size: int) -> int:
    """A high estimate of the tokens in `size` bytes of text."""
    return int(size / BYTES_PER_TOKEN)


def unreported_output(cap: int, seconds: float, seen: int = 0, *, finished: bool = False) -> int:
    """The output tokens to book for a call that ran for `seconds` and reported no usage."""
    written = max(seen, int(seconds * _TOKENS_PER_SECOND), 1)
    return min(cap, written if finished else written + _UNSEEN_TOKENS)
