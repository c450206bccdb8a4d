"""From a line of code to the prompt that wrote it, and from a file to its earlier versions.

Only `checkout` and `branches` look beyond the log. The rest work from the log alone.
"""
