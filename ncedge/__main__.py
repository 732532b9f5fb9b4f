from ncedge.cli import main

main()
