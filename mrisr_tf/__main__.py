"""`python -m mrisr_tf` is the `mrisr` command."""

from mrisr_tf.cli import main

raise SystemExit(main())
