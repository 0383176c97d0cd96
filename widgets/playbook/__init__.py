"""The playbook window: versions, text, taught poses, corrections and change review."""
