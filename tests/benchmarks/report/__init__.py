"""From the JSON that pytest-benchmark saved to the tables and chart of docs/performance.md."""
