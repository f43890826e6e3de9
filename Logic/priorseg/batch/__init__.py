"""Case tables, running many cases, and resuming."""
