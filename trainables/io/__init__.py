"""Reads and writes files on a disk or on S3."""
