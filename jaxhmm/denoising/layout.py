"""How large a recording's blocks are, and how many of them go into one call.

Each new shape compiles for seconds, so there are only a few sizes, and all blocks of a recording have the same one.
"""

from typing import NamedTuple

from jaxhmm._runtime.parallel import bucket
from jaxhmm.devices import on_cpu
from jaxhmm.estimators.base import Context


class Costs(NamedTuple):
    """What a kind of device is good at. A value is one sample of one channel."""

    sizes: tuple[int, ...]  # of blocks, in frames
    overhead: int  # of a block, as the number of frames that take as long
    most_values: int  # in one block, unless its context needs more
    call_values: int = 0  # the blocks of a batch share a call up to this size


CPU = Costs(sizes=(512, 1024, 2048, 4096), overhead=128, most_values=2**22)
# A staged block's spectra never exist at once. Its model runs along time, where rows that are a power of two apart
# would compete for the cache.
STAGED = CPU._replace(sizes=tuple(size + 16 for size in CPU.sizes), most_values=2**23 + 2**18)
ACCELERATOR = Costs(sizes=(2048, 16384), overhead=4096, most_values=2**24, call_values=2**22)

# Past this many values in a block, XLA's scratch space on a CPU exceeds 32 MiB, which glibc maps afresh for every
# call. The page faults add about half to its time.
REUSED_VALUES, PAGE_FAULTS = 2**19, 0.55
FINEST_STEP = 16  # frames between the sizes of blocks that pass `most_values`


class Layout(NamedTuple):
    """A block's size and its context on each side, in samples, and how many blocks a call has room for."""

    size: int
    before: int
    after: int
    rows: int

    def count(self, length: int) -> int:
        """Count the blocks of a recording."""
        if length <= self.size:
            return min(length, 1)
        return 1 + -(-(length - self.size) // (self.size - self.before - self.after))


def choose_layout(length: int, channels: int, hop: int, context: Context, staged: bool = False) -> Layout:
    """Find the block size that processes `length` samples soonest, counting context and padding as work."""
    costs = STAGED if staged else CPU if on_cpu() else ACCELERATOR

    def samples(frames: int) -> int:
        return -(-frames // context.grid) * context.grid * hop

    # A filter's tail reaches two frames, whatever the estimator remembers.
    before, after = samples(max(context.before, 2)), samples(max(context.after, 2))

    def layout(frames: int) -> Layout:
        return Layout(samples(frames), before, after, rows=max(costs.call_values // (samples(frames) * channels), 1))

    def work(option: Layout) -> float:
        faults = PAGE_FAULTS * (costs is CPU and option.size * channels > REUSED_VALUES)
        return option.count(length) * (option.size * (1 + faults) + costs.overhead * hop)

    def usable(option: Layout) -> bool:
        return length <= option.size or 3 * option.size >= 4 * (before + after)

    roomy = bucket(2 * (before + after) // hop, step=2)
    options = [layout(frames) for frames in (*costs.sizes, max(roomy, costs.sizes[-1]))]
    options = [option for option in options if usable(option) and option.size * channels <= costs.most_values]
    if not options:
        # Many channels at a high rate, or a long context: memory comes first.
        frames = min(-(-length // hop), 4 * (before + after) // (3 * hop) + 1)
        return layout(max(-(-frames // FINEST_STEP), 1) * FINEST_STEP)
    # A recording that cannot be padded is best left whole.
    return min(options, key=work) if context.padding else options[-1]
