"""Reads rows from files as people save them. `table.open_table` is the way in."""
