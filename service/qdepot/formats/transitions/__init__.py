"""Import (RawBatch -> Transitions -> stored chunks) and export of files of transitions."""
