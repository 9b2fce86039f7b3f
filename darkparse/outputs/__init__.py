"""Drawing and result writers."""
