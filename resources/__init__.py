"""Files that ship with Posedeck: robot description, cell, tasks, prompts, first playbook, theme."""

from pathlib import Path

ROOT = Path(__file__).parent
