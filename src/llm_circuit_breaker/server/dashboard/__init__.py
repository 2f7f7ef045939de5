"""The data behind the dashboard. The page itself is in `static/`, and is served as it is written."""
