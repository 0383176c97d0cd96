"""Theme, reusable widgets, dialogs and threading helpers shared by all views."""
