"""The one reading of an output: its answer, reasoning, tool calls and attachments."""
