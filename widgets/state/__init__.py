"""View models derived from events. They import no Qt, and serve both a live core and a replay."""
