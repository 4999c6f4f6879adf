"""`python -m occrl`, the form that `torchrun -m` needs."""

from occrl.cli import main

if __name__ == "__main__":
    main()
