"""Reading the rows of a table, in any file format or from memory."""
