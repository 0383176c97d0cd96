"""The conversation panel: transcript view, task form and message composer."""
