"""The names of the files in a run folder."""

CONFIG = "config.yaml"
SUMMARY = "summary.json"
METRICS = "metrics.jsonl"
POLICY = "policy.pt"
BEST = "best.pt"
CHECKPOINT = "checkpoint.pt"
VIDEO = "video.mp4"
