"""The studies. A config's `study` names a module with `run(config, directory)`."""
