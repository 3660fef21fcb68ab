"""What `llmeval init` writes."""
