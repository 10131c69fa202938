from eqlctl.cli import main

main()
