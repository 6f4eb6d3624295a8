"""What is done with trained policies and finished runs: evaluation, video, export, report."""
