"""The Lark grammars, installed as `kxm_compile.grammar`."""
