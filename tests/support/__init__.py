"""What the system tests share. conftest.py turns it into fixtures."""
