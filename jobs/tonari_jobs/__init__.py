"""Long jobs that use an index and make none. They are run by `tonari`, and have no public names.

pyarrow is an extra, so its absence is reported before the modules that need it are imported.
"""

from tonari_builder.sources.reader import require

require("pyarrow", "tables")
