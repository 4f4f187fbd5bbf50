import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The developer's own settings must not reach the servers and commands under test.
for name in [name for name in os.environ if name.startswith("TONARI_")]:
    del os.environ[name]
