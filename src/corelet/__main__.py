"""``python -m corelet``."""

from corelet.cli import main

if __name__ == "__main__":
    main()
