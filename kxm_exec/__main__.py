from kxm_exec.cli import main

main()
