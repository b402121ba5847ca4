"""A toolkit that was unpacked without root, which the system's loader knows nothing of."""

import os
import subprocess

import pytest
from cluster_user import OFFLINE

from convtune import locations

HIDE_THE_CACHE = 'mount --bind /dev/null /etc/ld.so.cache && exec "$@"'
WITHOUT_THE_CACHE = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDE_THE_CACHE, "sh"]


def test_nvrtc_finds_its_builtins_without_the_loaders_help(tmp_path):
    environment = os.environ | {"LD_LIBRARY_PATH": "", "XDG_CACHE_HOME": str(tmp_path)}
    if subprocess.run([*WITHOUT_THE_CACHE, locations.program(), "--help"], env=environment, check=False).returncode:
        pytest.skip("this system lets no user mount a file, or the program needs the loader's cache to start")
    search = [locations.program(), "search", "--shape=1,8,8,8,8,3,1,1", "--groups=8", *OFFLINE]
    subprocess.run([*WITHOUT_THE_CACHE, *search], cwd=tmp_path, env=environment, check=True)
