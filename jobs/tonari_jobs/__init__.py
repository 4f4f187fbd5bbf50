"""Recommendations for every key, or for every user's history, written to a file.

pyarrow is an extra, so its absence is reported before the modules that need it are imported.
"""

from tonari_builder.sources.reader import require

require("pyarrow", "tables")
