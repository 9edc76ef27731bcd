"""From token ids to the features of a task."""
