"""Pictures, folders, video and streams, as frames."""
