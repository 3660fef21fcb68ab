"""Pages: the standalone report and the dashboard share these templates, styles and scripts."""
