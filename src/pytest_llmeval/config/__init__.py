"""quality_gate.yaml: its sections as typed records, and how it is read."""
