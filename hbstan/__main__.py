"""`python -m hbstan`."""

from hbstan.cli.main import main

raise SystemExit(main())
