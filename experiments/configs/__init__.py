"""The packaged configs. Each is a module with `get_config(variant)`."""
