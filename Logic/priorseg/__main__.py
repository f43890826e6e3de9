"""`python -m priorseg`."""

from priorseg.cli.main import main

raise SystemExit(main())
