"""Runs a script with darkparse in place of libdarknet."""

from darkparse.binding import install
from darkparse.dnn.launching import run_script

_USAGE = """\
Run a script that says `import darknet`, without editing it.

usage: python -m darkparse.binding SCRIPT [ARGUMENTS...]
       python -m darkparse.binding -m MODULE [ARGUMENTS...]

Example:
  python -m darkparse.binding darknet_images.py --input dog.jpg
"""

if __name__ == "__main__":
    run_script(install, _USAGE)
