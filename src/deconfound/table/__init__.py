"""From a file or a frame to a validated study: roles, exclusions and encoded covariates."""
