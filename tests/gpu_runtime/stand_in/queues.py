"""Streams that do as little as they may, as late as they may."""

import itertools

_numbers = itertools.count()


class Work:
    """Something on a stream, and what the rules say must come before it."""

    def __init__(self, action, earlier):
        self.number = next(_numbers)
        self.action = action
        self.earlier = [each for each in earlier if each is not None and not each.is_done]
        self.is_done = False

    def force(self):
        path = [self]
        while path:
            work = path[-1]
            if work.earlier:
                path.append(work.earlier.pop())
                continue
            path.pop()
            if not work.is_done:
                work.is_done = True
                work.action()


class Stream:
    def __init__(self, context, is_blocking):
        self.context = context
        self.is_blocking = is_blocking
        self.graph = None  # while it is being captured, the actions so far
        self.last = None
        context.streams.append(self)

    def queue(self, action=lambda: None, after=None):
        earlier, legacy = [self.last, after], self.context.legacy
        if self is legacy:
            earlier += [other.last for other in self.context.streams if other.is_blocking]
        elif self.is_blocking:
            earlier.append(legacy.last)
        self.last = Work(action, earlier)
        return self.last


class Context:
    def __init__(self, device):
        self.device = device
        self.streams = []
        self.legacy = Stream(self, is_blocking=False)

    def force(self):
        """The latest work goes first, which is the order most likely to be wrong."""
        ends = [stream.last for stream in self.streams if stream.last is not None]
        for work in sorted(ends, key=lambda work: -work.number):
            work.force()
