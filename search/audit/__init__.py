"""`thawtune audit`: suspect labels and copies, as a CSV and as a page on which to review them."""
