from gpuhist.cli import main

main()
