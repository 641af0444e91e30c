"""A reader for each kind of workbook, which keeps only the rows that hold something.

Only xls has a library that will do. calamine fills in every cell up to a stray one, and drops
errors and number formats. openpyxl loses merges when it streams, and pyxlsb has neither those nor
formats. odfpy and odfdo hold the whole XML tree. Of those for number formats, ssf is no longer
kept up, and xlfmt has had one release.
"""
