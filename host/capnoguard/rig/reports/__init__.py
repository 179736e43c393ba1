"""The self-contained HTML reports of `hil` and `characterize`."""
