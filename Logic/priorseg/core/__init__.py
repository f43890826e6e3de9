"""What every method shares: geometry, files, statistics, pictures, progress and errors."""
