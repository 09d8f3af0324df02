"""The same as `mmram test`."""

import sys

from mmram.cli import main

if __name__ == '__main__':
    main(['test', *sys.argv[1:]])
