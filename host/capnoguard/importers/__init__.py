"""Build apnea datasets from external data: the published study, recordings and logs."""
