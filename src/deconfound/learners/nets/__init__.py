"""Networks, losses and the compiled training loop. No tables, files or printing."""
