"""What every layer uses: checks, findings, pytrees, files and progress."""
