"""Tasks from what people bring: maps, tables, files and Gymnasium."""
