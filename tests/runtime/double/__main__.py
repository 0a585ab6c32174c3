import subprocess
import sys
import tempfile

from tests.runtime.double import environment

with tempfile.TemporaryDirectory() as folder:
    sys.exit(subprocess.run(sys.argv[1:], env=environment(folder)).returncode)
