"""Streams the losses of a training run to a TensorBoard event file."""

import os
import time

import numpy as np
lazy from tensorboardX import event_file_writer
lazy from tensorboardX.proto import event_pb2

_TAGS = ("loss/train", "loss/validation")


class LossWriter:
    """Writes to a new event file in `directory`; unlike `SummaryWriter`, it starts no thread."""

    def __init__(self, directory: str) -> None:
        os.makedirs(directory, exist_ok=True)
        # tensorboardX would upload to a relative path that starts with `s3:` or `gs:`.
        prefix = os.path.join(os.path.abspath(directory), "events")
        self._writer = event_file_writer.EventsWriter(prefix)

    def write_losses(self, first_epoch: int, losses: np.ndarray) -> None:
        """Appends `[E, 2]` `losses`, from the one-based `first_epoch`, omitting NaN."""
        for epoch, row in enumerate(losses.tolist(), first_epoch):
            event = event_pb2.Event(wall_time=time.time(), step=epoch)
            for tag, loss in zip(_TAGS, row, strict=True):
                if not np.isnan(loss):
                    event.summary.value.add(tag=tag, simple_value=loss)
            self._writer.write_event(event)
        if len(losses):
            self._writer.flush()

    def close(self) -> None:
        """Closes the file."""
        self._writer.close()
