"""Takes SECONDS COMMAND..., and prints the command's status, processor seconds and peak KiB.

This is a small process of its own because a child inherits the peak memory of its parent.
"""

import os
import sys

if __name__ == "__main__":
    command = ["timeout", "--kill-after=5", *sys.argv[1:]]
    quiet = [(os.POSIX_SPAWN_DUP2, sys.stderr.fileno(), sys.stdout.fileno())]
    _, status, usage = os.wait4(
        os.posix_spawnp("timeout", command, os.environ, file_actions=quiet), 0
    )
    print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
