from cellhost.cli import main

main()
