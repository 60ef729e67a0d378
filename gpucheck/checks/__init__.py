"""Pure functions from facts to findings: no files, clock or environment. One module a group."""
