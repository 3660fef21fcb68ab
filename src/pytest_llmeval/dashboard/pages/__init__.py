"""The dashboard's pages. Their templates are in views/html."""
