"""What the scores of each image show: sampling errors, the choice of a fit's winner, and its estimate."""
