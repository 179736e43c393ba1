"""Read and write tables, in delimited text or in workbooks.

`reader` returns named, typed columns. It builds on `sheets`, which splits a file into cells, and on
`cells` and `datetimes`, which parse them. `writer` formats CSV.
"""
