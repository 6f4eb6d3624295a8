"""Compare the runs of a sweep: python scripts/report.py FOLDER..."""

from trpo.cli.report import main

if __name__ == "__main__":
    main()
