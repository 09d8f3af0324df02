"""The same as `mmram train`."""

import sys

from mmram.cli import main

if __name__ == '__main__':
    main(['train', *sys.argv[1:]])
