"""The JSON Schemas, installed as `kxm_compile.schemas`."""
