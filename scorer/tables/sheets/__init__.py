"""A reader for each kind of workbook.

The libraries that read them all fill in every cell between A1 and a stray one, and leave out
errors, merges or number formats. These readers keep only the rows that hold something.
"""
