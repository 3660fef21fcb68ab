"""An HTTP service as what a YAML eval tests."""
