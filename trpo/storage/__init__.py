"""What a run leaves behind and shows: its folder, checkpoints, metrics, TensorBoard, progress."""
