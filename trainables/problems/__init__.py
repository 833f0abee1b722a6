"""What a model predicts: its targets, loss, metrics, calibration and decoded answers."""
