"""The one page that is both the report and the dashboard."""
