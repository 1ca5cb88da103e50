"""The HTML report and the figures. They draw and format, and compute nothing."""
