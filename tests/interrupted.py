"""A fit that calls back as it goes. As a script, it signals itself at a chosen point."""

import os
import signal
import sys
from collections import Counter
from contextlib import nullcontext
from unittest.mock import patch

import psutil

from fsauc_dist import fit
from fsauc_dist.training.progress import Progress

OPTIONS = {"passes": 1, "refine": 4}


class Watcher(Progress):
    def __init__(self, callback):
        super().__init__()
        self.callback, self.counts = callback, Counter()

    def advance(self, amount):
        self.counts[self.name] += 1
        self.callback(self.name, self.counts[self.name])


def fit_watched(data, callback, engine="local", checkpoint=None, **options):
    with patch("fsauc_dist.train.show_progress", lambda _: nullcontext(Watcher(callback))):
        return fit(data, engine=engine, checkpoint=checkpoint, **options)


if __name__ == "__main__":
    import fsauc_dist.data.sources.parquet
    import fsauc_dist.linear.holding
    import fsauc_dist.linear.settings
    import fsauc_dist.training.checkpoint

    fsauc_dist.data.sources.parquet.PARTITION_BYTES = 2**16
    fsauc_dist.linear.settings.BLOCK_BYTES = 2**17
    fsauc_dist.linear.holding.PILOT_BYTES = 2**19
    fsauc_dist.training.checkpoint._WRITE_SHARE = 1
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    data, checkpoint, engine, name, phase, count = sys.argv[1:]

    def stop(*point):
        if point == (phase, int(count)):
            print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
            os.kill(os.getpid(), signal.Signals[name])

    fit_watched(data, stop, engine, checkpoint, **OPTIONS)
